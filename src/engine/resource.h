#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/blocking.h"
#include "base/budget.h"
#include "engine/record.h"
#include "engine/room.h"
#include "engine/skip.h"
#include "engine/status.h"

namespace bloomgauge {

/// What every filter and cache of one process shares.
struct Environment {
  const Clock& clock;
  Budget& memory;
  SkipSink* skips = nullptr;
  Neighbours neighbours{};  ///< Set by the Registry.
};

/// Thrown by a write to something that was reset, imported over or deleted while the write
/// waited. Nothing was changed: look the name up again.
struct Replaced {};

/// Edits a copy of the current settings.
using SettingsEdit = std::function<void(Settings&)>;

/// What creating does with a name that exists. Await is Keep, except that a shared one whose store
/// is down is listed all the same, and answers 503 until it can be created.
enum class IfPresent { MustMatch, Keep, Await, Reset };

class Snapshot;

/// A named filter or cache: its lock, memory, counters and journal. Public calls are thread-safe,
/// except those that load it or put it in place.
class Resource {
 public:
  Resource(std::string name, const Settings& settings, const Environment& environment);
  virtual ~Resource() = default;

  const std::string& name() const { return name_; }
  Type type() const { return type_; }
  uint64_t seed() const { return seed_; }
  Settings settings() const;
  uint64_t memory_bytes() const { return memory_bytes_; }

  /// The part of its memory that it would give up for another's write.
  uint64_t evictable_bytes() const { return evictable_bytes_; }
  /// Takes one short step towards freeing `bytes`. Returns what that freed, or nothing if it has
  /// no more of that kind to give. Call it with no resource locked.
  std::optional<uint64_t> give_way(Sacrifice sacrifice, uint64_t bytes);

  /// Throws if it can answer nothing but its status.
  virtual void require_available() const {}
  Status status() const;
  /// The same, or the last one read if a long write holds the lock: a scrape never waits.
  Status recent_status() const;
  void set_config_error(std::string error);

  /// Changes settings, and keeps every key.
  virtual void patch(const SettingsEdit& edit) = 0;
  /// Does what is due without a request, and saves the tallies. Call each second.
  void maintain();
  /// Journals what reads have counted, such as STATS, which no reply waits for.
  void save_tallies();

  /// A new one is made ready by `create`. A stored one is made ready by `replay` of each operation
  /// after its Define, then `finish_loading`.
  virtual void create() = 0;
  virtual void replay(Op op, Reader& in) = 0;
  virtual void finish_loading() = 0;

  // For one that is shared, which other sidecars can create, change and delete.
  /// `create`, or else joins the one in the store. Returns whether the name was free there.
  virtual bool establish(IfPresent if_present, const Resource* predecessor);
  /// Learns what the others have done. Waits for the network.
  virtual void consult_store() {}
  /// Whether another has deleted it.
  virtual bool is_gone() const { return false; }
  /// Deletes it for all.
  virtual void discard() {}

  void attach(std::shared_ptr<Journal> journal) { journal_ = std::move(journal); }
  /// Lets it take this much more than the budget has, while it is being created or loaded.
  void allow_overdraft(uint64_t bytes) { overdraft_ = bytes; }
  /// Ends its creation or loading, during which it holds no lock and so makes room as it goes.
  void mark_built() { built_ = true; }
  /// Takes over the counters of the one it replaces, so that they never reset.
  void succeed(const Resource& predecessor) { events_ = predecessor.events_; }
  /// Runs `install` with writes held off. Unless it throws, writes then throw Replaced.
  void replace(const std::function<void()>& install);

 protected:
  /// Writes the next piece of a snapshot, or returns false when none is left.
  using Pieces = std::function<bool(Writer&)>;

  // These are called with the lock held.
  virtual void describe(Status& status) const = 0;
  /// Writes the operations that restore all but the bulk, which the result then yields.
  virtual Pieces save(Writer& out) const = 0;
  virtual void write_tallies(Writer& out) const = 0;
  /// The step of `give_way`.
  virtual std::optional<uint64_t> release(Sacrifice /*sacrifice*/, uint64_t /*wanted*/) {
    return std::nullopt;
  }
  virtual uint64_t count_evictable() const { return 0; }

  virtual void do_upkeep() = 0;

  /// Runs `change` under the write lock, then waits for the disk if replies must. If memory is
  /// refused and others can give way, `change` runs again.
  template <class Change>
  void write(Change change) {
    const bool syncs = journal_ && journal_->syncs_each_write();
    if (syncs) about_to_block();
    for (Room room(environment_.memory, environment_.neighbours);;) {
      try {
        write_unasked(change);
        break;
      } catch (const OutOfMemory& refusal) {
        about_to_block();
        if (!room.make(refusal.shortfall())) throw;
      }
    }
    if (syncs) journal_->sync();
  }
  /// The same for keys and values, whose refusal for lack of room is a matter of health.
  template <class Change>
  void write_data(Change change) {
    try {
      write(change);
    } catch (const Error& error) {
      if (error.fault() == Fault::NoRoom) note_refusal(error);
      throw;
    }
  }
  /// For upkeep, whose changes no reply waits for.
  template <class Change>
  void write_unasked(Change change) {
    const std::lock_guard lock(lock_);
    if (replaced_) throw Replaced();
    change();
  }
  /// Warms the memory that `take` yields under the read lock, for part of a second of upkeep.
  void warm_memory(const std::function<std::span<char>()>& take) const;
  /// Whether anything would read a record. Asked under the write lock.
  bool is_recorded() const { return journal_ || has_snapshots_; }
  /// Journals a change made under the write lock. If it throws, the caller must undo the change.
  void record(const Writer& operations);
  void accepted_write() const;
  void note_refusal(const Error& error);
  void tallies_changed() const;

  /// Takes `bytes` more of the memory budget, or throws OutOfMemory.
  void reserve(uint64_t bytes);
  /// Sets the memory charged to what is really held.
  void settle(uint64_t bytes);
  /// The same, but throws if that is more than the budget has.
  void charge(uint64_t bytes);
  /// The most that it can hold without taking room that was made for another write.
  uint64_t memory_ceiling() const;

  template <class Number>
  void count(Event event, Number times) const {
    if (times != 0) (*events_)[event] += static_cast<double>(times);
  }
  void count(const FpMeter::Counts& evidence) const;
  void replay_settings(Reader& in);
  /// Takes on any settings, as after another sidecar's reset.
  void adopt_settings(const Settings& settings);
  [[noreturn]] static void reject(Op op);

  Millis now() const { return environment_.clock.now(); }

  const Environment environment_;
  mutable FairLock lock_;
  Settings settings_;

 private:
  friend class Snapshot;

  const std::string name_;
  const Type type_;
  const bool is_shared_;
  std::atomic<uint64_t> seed_;
  Reservation memory_;
  uint64_t overdraft_ = 0;
  std::atomic<uint64_t> memory_bytes_{0};
  std::atomic<uint64_t> evictable_bytes_{0};
  bool built_ = false;
  std::shared_ptr<Journal> journal_;
  std::shared_ptr<EventCounts<std::atomic<double>>> events_;
  std::atomic<bool> replaced_{false};
  mutable std::atomic<bool> tallies_changed_{false};
  mutable std::atomic<Millis> refused_at_{0};

  std::mutex snapshots_mutex_;
  std::vector<Snapshot*> snapshots_;
  std::atomic<bool> has_snapshots_{false};

  mutable std::mutex notes_mutex_;
  std::string refusal_;
  Millis refusal_logged_at_ = 0;
  std::string config_error_;
  mutable std::unique_ptr<Status> last_status_;
};

}  // namespace bloomgauge
