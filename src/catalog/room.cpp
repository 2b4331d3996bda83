#include "catalog/room.h"

#include <algorithm>
#include <future>

#include "base/units.h"
#include "base/workers.h"

namespace bloomgauge {
namespace {

/// The most that is evicted under one hold of a cache's lock.
constexpr uint64_t kStep = 512 * kKiB;
/// A cache that takes longer over one step counts as stalled, and is passed over.
constexpr std::chrono::seconds kLongestStep{2};

}  // namespace

/// Has `holder` take one step. Returns what that freed, or nothing if it has no more to give now.
std::optional<uint64_t> Room::ask(const std::shared_ptr<Holder>& holder, Sacrifice sacrifice,
                                  uint64_t bytes) const {
  // A filter has only spare pages to give, which are not worth a wait and need no disk.
  if (holder->type() == Type::Filter) return holder->give_way(sacrifice, bytes, Patience::Brief);
  if (sacrifice == Sacrifice::Unused && !holder->has_garbage()) return std::nullopt;
  // A cache journals what it drops. That write may stall, so it is made on another thread.
  const auto step = std::make_shared<std::packaged_task<std::optional<uint64_t>()>>(
      [=] { return holder->give_way(sacrifice, bytes, Patience::Unlimited); });
  auto freed = step->get_future();
  environment_.evictors->submit([step] { (*step)(); }, holder->name());
  if (freed.wait_for(kLongestStep) == std::future_status::ready) return freed.get();
  holder->note_stall();
  return std::nullopt;
}

bool Room::make(uint64_t shortfall, std::string_view spared) {
  if (!environment_.neighbours) return false;
  auto holders = environment_.neighbours();
  std::erase_if(holders, [&](const auto& holder) { return holder->name() == spared; });
  const uint64_t free_before = environment_.memory.available();
  uint64_t freed = 0;
  const auto step = [&](const std::shared_ptr<Holder>& holder, Sacrifice sacrifice) {
    const uint64_t bytes = std::min(kStep, shortfall - freed);
    promise_.set(free_before + freed + bytes);
    const std::optional<uint64_t> given = ask(holder, sacrifice, bytes);
    freed += given.value_or(0);
    return given.has_value();
  };

  for (const auto& holder : holders) {
    while (freed < shortfall && step(holder, Sacrifice::Unused)) {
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
    if (!step(*largest, Sacrifice::LiveEntries)) holders.erase(largest);
  }
  return true;
}

}  // namespace bloomgauge
