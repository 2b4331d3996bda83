#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/hash.h"
#include "redis/log/ledger.h"

namespace bloomgauge::redis {

/// Keeps this sidecar on the roll of one log. Not thread-safe.
class Membership {
 public:
  /// `predecessor` is an earlier process on the same data directory that did not stop cleanly.
  explicit Membership(uint64_t member, uint64_t predecessor = 0)
      : member_(member), predecessor_(predecessor) {}

  /// Whether requests must wait until this sidecar has marked the log.
  bool is_mark_awaited(const Ledger& ledger, uint64_t server) const {
    return ledger.server != server || ledger.roll.awaits(member_);
  }
  /// During a roll call each round marks the log, because only a mark can show that its time is up.
  bool is_mark_due(const Ledger& ledger, uint64_t server) const {
    return ledger.server != server || ledger.roll.is_being_called() ||
           std::chrono::steady_clock::now() >= next_heartbeat_;
  }
  /// Whether the other members have had time to read its first mark. Until then, a roll call after
  /// the store lost that mark would not wait for this sidecar, so it must not acknowledge a write.
  bool is_known() const { return known_at_ && std::chrono::steady_clock::now() >= *known_at_; }
  bool has_marked() const { return known_at_.has_value(); }
  /// With nobody else on the roll, there is nobody to wait for.
  void follow(const Roll& roll) {
    if (!roll.lists_other_than(member_)) known_at_ = std::chrono::steady_clock::time_point();
  }
  void hasten_heartbeat() { next_heartbeat_ = {}; }

  /// Call it only once the copy's place has been found in the log on `server`.
  std::string mark(const Ledger& ledger, uint64_t server) {
    next_heartbeat_ =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(Roll::kHeartbeat);
    const bool is_news = !ledger.roll.lists(member_);
    if (is_news || !known_at_)
      known_at_ = std::chrono::steady_clock::now() + std::chrono::milliseconds(is_news ? 300 : 0);
    Writer entry = begin_entry(EntryKind::Mark, {member_, ++marks_});
    entry.put(server, ledger.branch);
    return entry.take();
  }
  /// The entry that takes the predecessor off the roll, once.
  std::optional<std::string> retire_predecessor() {
    if (predecessor_ == 0) return std::nullopt;
    return leave_entry(std::exchange(predecessor_, 0));
  }

  static std::string leave_entry(uint64_t member) {
    Writer entry = begin_entry(EntryKind::Leave);
    entry.put(member);
    return entry.take();
  }

 private:
  const uint64_t member_;
  uint64_t predecessor_;
  /// It starts at random, because a member's id can pass to the next process.
  uint64_t marks_ = random_word() / 2;
  std::chrono::steady_clock::time_point next_heartbeat_;
  std::optional<std::chrono::steady_clock::time_point> known_at_;
};

}  // namespace bloomgauge::redis
