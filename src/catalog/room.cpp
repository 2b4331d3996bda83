#include "catalog/room.h"

#include <algorithm>

#include "base/units.h"

namespace bloomgauge {
namespace {

/// The most that is evicted under one hold of a cache's lock.
constexpr uint64_t kStep = 512 * kKiB;

}  // namespace

bool Room::make(uint64_t shortfall, std::string_view spared) {
  if (!environment_.neighbours) return false;
  auto holders = environment_.neighbours();
  std::erase_if(holders, [&](const auto& holder) { return holder->name() == spared; });
  const uint64_t free_before = environment_.memory.available();
  uint64_t freed = 0;
  const auto step = [&](Holder& holder, Sacrifice sacrifice) {
    const uint64_t bytes = std::min(kStep, shortfall - freed);
    promise_.set(free_before + freed + bytes);
    const std::optional<uint64_t> given = holder.give_way(sacrifice, bytes);
    freed += given.value_or(0);
    return given.has_value();
  };

  for (const auto& holder : holders) {
    while (freed < shortfall && step(*holder, Sacrifice::Unused)) {
    }
  }
  while (freed < shortfall) {
    std::erase_if(holders, [](const auto& holder) { return holder->evictable_bytes() == 0; });
    uint64_t evictable = 0;
    for (const auto& holder : holders) evictable += holder->evictable_bytes();
    if (evictable < shortfall - freed) return false;
    const auto largest = std::max_element(
        holders.begin(), holders.end(),
        [](const auto& a, const auto& b) { return a->evictable_bytes() < b->evictable_bytes(); });
    if (!step(**largest, Sacrifice::LiveEntries)) holders.erase(largest);
  }
  return true;
}

}  // namespace bloomgauge
