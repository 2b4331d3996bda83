#include "engine/room.h"

#include <algorithm>

#include "base/units.h"
#include "engine/resource.h"

namespace bloomgauge {
namespace {

/// The most that is evicted under one hold of a cache's lock.
constexpr uint64_t kStep = 512 * kKiB;

thread_local uint64_t promised_to_this_thread = 0;

}  // namespace

bool Room::make(uint64_t shortfall, std::string_view spared) {
  if (!neighbours_) return false;
  auto resources = neighbours_();
  std::erase_if(resources, [&](const auto& resource) { return resource->name() == spared; });
  const uint64_t free_before = budget_.available();
  uint64_t freed = 0;
  const auto step = [&](Resource& resource, Sacrifice sacrifice) {
    const uint64_t bytes = std::min(kStep, shortfall - freed);
    promise(free_before + freed + bytes);
    const std::optional<uint64_t> given = resource.give_way(sacrifice, bytes);
    freed += given.value_or(0);
    return given.has_value();
  };

  for (const auto& resource : resources) {
    while (freed < shortfall && step(*resource, Sacrifice::Unused)) {
    }
  }
  while (freed < shortfall) {
    std::erase_if(resources, [](const auto& resource) { return resource->evictable_bytes() == 0; });
    uint64_t evictable = 0;
    for (const auto& resource : resources) evictable += resource->evictable_bytes();
    if (evictable < shortfall - freed) return false;
    const auto largest = std::max_element(
        resources.begin(), resources.end(),
        [](const auto& a, const auto& b) { return a->evictable_bytes() < b->evictable_bytes(); });
    if (!step(**largest, Sacrifice::LiveEntries)) resources.erase(largest);
  }
  return true;
}

void Room::promise(uint64_t bytes) {
  const uint64_t more = bytes - std::exchange(promised_, bytes);
  if (more == 0) return;
  budget_.promised_ += more;
  promised_to_this_thread += more;
}

uint64_t Room::promised_to_others(const Budget& budget) {
  return budget.promised_ - promised_to_this_thread;
}

}  // namespace bloomgauge
