// What every reader of a shared log works out from it, beside the filter or cache itself.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "redis/log/entry.h"

namespace bloomgauge::redis {

/// Which writes a copy holds. Comparing two of these tells whether the store has gone back.
class Provenance {
 public:
  Provenance() = default;
  /// `reset_at` is when the contents were last replaced on purpose, or zero.
  explicit Provenance(Millis reset_at) : reset_at_(reset_at) {}

  Millis reset_at() const { return reset_at_; }
  bool is_empty() const { return writers_.empty() && pruned_before_ == 0; }
  uint64_t sequence_of(uint64_t writer) const;
  /// Takes the stamp only if it is its writer's next, so an entry that was sent twice counts once.
  bool accept(Stamp stamp, Millis time);
  /// Notes contents that did not come through the log, such as those of a merge.
  void add_unlogged(Millis time);
  /// Whether it holds every write of `other`, or was reset since.
  bool covers(const Provenance& other) const;
  void absorb(const Provenance& other);
  /// Forgets writers that have been silent for a week, so that it does not grow with each restart.
  void prune(Millis now);

  void write(Writer& out) const;
  static Provenance read(Reader& in);

 private:
  struct Last {
    uint64_t sequence;
    Millis time;
  };

  Millis reset_at_ = 0;
  Millis pruned_before_ = 0;
  std::map<uint64_t, Last> writers_;
};

/// The sidecars that may hold writes which the store could lose.
///
/// After the store may have gone back there is a roll call: nobody answers a request until each of
/// them has either put back what it holds, or marked the log to say that nothing is missing.
class Roll {
 public:
  /// A member marks the log this often, and is forgotten after three times as long.
  static constexpr Millis kHeartbeat = 20 * kSecond;

  void call(Millis deadline);
  bool is_being_called() const { return !awaited_.empty(); }
  bool awaits(uint64_t member) const { return awaited_.contains(member); }
  bool lists(uint64_t member) const { return seen_at_.contains(member); }
  bool lists_other_than(uint64_t member) const { return seen_at_.size() > seen_at_.count(member); }
  void note_alive(uint64_t member, Millis time) { seen_at_[member] = time; }
  void note_answer(uint64_t member) { awaited_.erase(member); }
  void remove(uint64_t member) { seen_at_.erase(member); }
  /// Returns whether a roll call has just ended without every answer.
  bool pass_time(Millis now);
  /// Whether `other` has seen a member since `time` that this roll does not list.
  bool lacks_member_of(const Roll& other, Millis time) const;
  /// Takes in the members that `other` has seen since `time`.
  void absorb(const Roll& other, Millis time);

  void write(Writer& out) const;
  static Roll read(Reader& in);

 private:
  std::map<uint64_t, Millis> seen_at_;
  std::set<uint64_t> awaited_;
  Millis deadline_ = 0;
};

/// Names a snapshot in the store.
struct SnapshotId {
  uint64_t id = 0;
  uint64_t bytes = 0;
  Millis made_at = 0;

  void write(Writer& out) const { out.put(id, bytes, made_at); }
  void read(Reader& in) { in.into(id, bytes, made_at); }
};

/// How long a sidecar is given to upload or download a snapshot.
Millis time_to_transfer(uint64_t bytes);

/// Each snapshot is stored with the ledger as it stood then.
struct Ledger {
  /// What an entry asks of the copy that reads it.
  enum class Effect { None, Apply, Restart, MoveOut };

  Effect follow(const LogEntry& entry);
  void call_roll();
  void note_missing(const Provenance& writes);
  bool is_lost() const { return missing && !provenance.covers(*missing); }
  /// Whether the sidecars that have read this far may answer requests.
  bool allows_service() const { return !roll.is_being_called() && !is_lost(); }
  bool is_paused() const { return time < paused_until; }
  /// Whether the log since the snapshot costs more than a new snapshot would.
  bool is_checkpoint_due() const;

  void write(Writer& out) const;
  static Ledger read(Reader& in);

  Provenance provenance;
  Roll roll;
  /// A random number that changes with each Restart.
  uint64_t branch = 0;
  /// The id of the server that the log was last marked on.
  uint64_t server = 0;
  Millis time = 0;
  Millis written_at = 0;
  /// When writes may last have been lost, or have been answered without some that were.
  Millis doubted_at = 0;
  /// Writes that are known to have been acknowledged.
  std::optional<Provenance> missing;
  SnapshotId snapshot;
  uint64_t bytes_since_snapshot = 0;
  /// The id of the rebuild that is under way, or zero.
  uint64_t rebuild = 0;
  /// A rebuild's pause ends by itself, in case its sidecar dies.
  Millis paused_until = 0;

 private:
  void follow_rebuild(uint64_t id, RebuildStage stage);
};

}  // namespace bloomgauge::redis
