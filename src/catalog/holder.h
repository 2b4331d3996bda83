#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/fair_lock.h"
#include "catalog/sharing.h"

namespace bloomgauge {

namespace exact {
class Spill;
}
class Capture;
class Claims;
class Filter;
class Holder;
class Snapshot;
class Workers;

/// What every filter and cache of one process shares.
struct Environment {
  const Clock& clock;
  Budget& memory;
  exact::Spill& spill;
  SkipSink* skips = nullptr;
  /// Lists those that could give way when memory is short. The Catalog sets it.
  std::function<std::vector<std::shared_ptr<Holder>>()> neighbours;
  /// Where caches give way, each in its own lane. The Catalog sets it too.
  Workers* evictors = nullptr;
};

/// How far a Holder got with an operation.
enum class Progress {
  Done,
  Busy,      ///< It would have to wait. Go on with Unlimited patience, on a worker.
  Queued,    ///< It is shared. Go on when `ready` is called, and do not touch the operation before.
  Replaced,  ///< It was deleted, and the operation was not applied. Look the name up again.
};

/// Makes one named filter or cache safe to share between threads. It owns the lock, the journal,
/// the claims and the counters. Its structure and claims carry the charge to the memory budget.
///
/// A reset, import, merge or rebuild makes the new structure in a second holder that no request can
/// reach, and this one then takes it over. So a holder lasts as long as its name does.
class Holder final : private RecordSink {
 public:
  /// Holds an empty structure. Follow it with `create`, or with `replay` and `finish_loading`.
  Holder(std::string name, const Settings& settings, const Environment& environment,
         MemoryAccount::BuildingTerms terms);
  /// Holds only the name of one that could not be loaded, so that it answers 503 rather than "not
  /// seen" until it is reset, imported over or deleted.
  Holder(std::string name, Type type, std::string why_unavailable, const Environment& environment);
  ~Holder() override;

  const std::string& name() const { return name_; }
  Type type() const { return type_; }
  /// When this process listed or loaded it.
  Millis began() const { return began_; }
  uint64_t memory_bytes() const { return memory_bytes_; }
  /// The part of its memory that it would give up for another's write.
  uint64_t evictable_bytes() const { return evictable_bytes_; }
  /// Whether it holds expired entries, which it would give up first.
  bool has_garbage() const { return next_garbage_ <= read_time(); }
  /// Makes the two calls above report nothing until its next write or upkeep has ended.
  void note_stall();

  /// Throws the refusal if the operation fails. `ready` is called from another thread.
  Progress try_run(Operation& operation, Patience patience, const std::function<void()>& ready)
      EXCLUDES(lock_);
  /// Waits as long as it takes. Returns false if it was deleted meanwhile.
  [[nodiscard]] bool run_unless_deleted(Operation& operation);
  /// The same, but throws NotFound instead.
  void run(Operation& operation);
  /// Waits until a shared one knows all that other sidecars have done. Returns false if it turns
  /// out to have been deleted.
  bool catch_up();
  /// Whether the operation's reply will have to wait for the disk or the store.
  bool must_wait(const Operation& operation) const {
    return is_shared_ || (syncs_each_write_ && operation.role() != Operation::Role::Read);
  }

  /// With Brief patience, the figures are the last that were read if the lock is busy.
  Status status(Patience patience = Patience::Unlimited) const EXCLUDES(lock_, notes_mutex_);
  /// Adds to a counter that no single operation can judge.
  void count(Event event, uint64_t times) { events_.add(event, times); }
  void set_config_error(std::string error) EXCLUDES(notes_mutex_);

  /// Does what is due without a request, and saves the tallies. Call it each second.
  void maintain();
  void save_tallies(Patience patience);
  /// Takes one step of Structure::give_way.
  std::optional<uint64_t> give_way(Sacrifice sacrifice, uint64_t bytes, Patience patience);

  // These three build it, before any request can reach it.
  void create();
  void replay(Op op, Reader& in);
  void finish_loading();
  /// Readies it for requests. From here on it may not overdraw the memory budget, and it records
  /// each change in `journal`, if there is one.
  void open(std::shared_ptr<Journal> journal) EXCLUDES(lock_);

  /// Stores a successor in place of this one's data, and returns its journal, if any.
  using Store = std::function<std::shared_ptr<Journal>()>;
  /// Takes over the contents of `successor`, unless `store` throws. Writes wait meanwhile, and
  /// reads go on.
  void replace_with(Holder& successor, const Store& store);
  using Inherit = void (Filter::*)(const Filter& old, const Effects&);
  /// The same for a filter. Once writes are paused it calls `first`, and then gives `successor` the
  /// tallies, the claims and whatever `inherit` takes from the old filter, if that could be loaded.
  void replace_filter(Holder& successor, const std::function<void()>& first, Inherit inherit,
                      const Store& store);
  /// The same, where `successor` takes this one's keys and settings.
  void merge_with(Holder& successor, const Store& store);
  /// Frees the structure and marks the holder as deleted, unless `erase_stored` throws.
  void erase(const std::function<void()>& erase_stored);

  /// Null unless it is shared.
  std::shared_ptr<Sequencer> sequencer() const EXCLUDES(notes_mutex_);
  /// Has `sequencer` order all that follows, in place of any journal. No write may be under way.
  void start_sharing(std::shared_ptr<Sequencer> sequencer) EXCLUDES(lock_, notes_mutex_);
  /// Makes it local again, unless `store` throws.
  void stop_sharing(const Store& store);

  // These are for its Sequencer.
  /// Calls Operation::propose.
  void propose(Operation& operation, Writer& out) const EXCLUDES(lock_);
  /// Sets the time and the free memory that the log gives for the changes that follow.
  void follow_log(Millis time, uint64_t spare_bytes);
  /// Sets how far the store's clock is ahead of this process's, for reads.
  void set_clock_offset(Millis offset) { clock_offset_ = offset; }
  /// Sets whether the log says that some sidecar is rebuilding it.
  void set_log_needs_whole_hashes(bool needs) { log_needs_whole_hashes_ = needs; }
  /// The time by the store's clock if it is shared, and otherwise by this process's.
  Millis read_time() const { return environment_.clock.now() + clock_offset_; }
  /// Applies an operation from the log. Another sidecar's is not counted here.
  void apply(Operation& operation, bool is_own);
  /// Ends the windows that are over by the log's time.
  void expire();
  /// Whether a window is over by the store's clock.
  bool is_expiry_due() const { return next_expiry_ <= read_time(); }
  Tallies& tallies() { return tallies_; }
  /// The structure's settings, in which `shared` is always false.
  Settings settings() const EXCLUDES(lock_);

 private:
  friend class Capture;
  friend class Snapshot;

  /// Which changes must wait. Ending a local filter's window writes no record, so it may go on
  /// while a successor is stored, and checks need not wait for it.
  enum class Pause { None, AllButExpiry, All };
  /// How an operation came here: straight from a request, or through a shared log.
  enum class Origin { Request, OwnLogEntry, OthersLogEntry };

  /// What a reset, import, merge or rebuild replaces.
  struct Contents {
    std::unique_ptr<Structure> structure;
    std::unique_ptr<Claims> claims;
  };

  Progress advance(Operation& operation, Patience patience, const std::function<void()>& ready);
  Progress take_steps(Operation& operation, Patience patience, Origin origin);
  Progress read_step(Operation& operation, Patience patience) EXCLUDES(lock_);
  Progress write_step(Operation& operation, Patience patience, Origin origin) EXCLUDES(lock_);
  template <class Change>
  Progress write(Patience patience, Change change, Pause ignored = Pause::None)
      EXCLUDES(lock_, gate_);
  void with_writes_paused(const std::function<void()>& work) EXCLUDES(lock_, gate_);
  void set_pause(Pause pause) EXCLUDES(lock_);
  void take_over(Holder& successor, const Store& store) EXCLUDES(lock_);
  [[nodiscard]] Contents release_contents() REQUIRES(lock_);
  Structure& structure() const REQUIRES_SHARED(lock_);
  void append(std::string_view record) override REQUIRES(lock_);
  void forget_sequencer() EXCLUDES(lock_, notes_mutex_);
  bool needs_whole_hashes() const REQUIRES(lock_);
  void abandon_capture() REQUIRES(lock_);
  void publish() REQUIRES(lock_);
  void note_refusal(const Error& error) EXCLUDES(notes_mutex_);
  void let_others_in() const;
  void warm_memory() const EXCLUDES(lock_);

  const std::string name_;
  const Type type_;
  const Environment environment_;
  const Millis began_ = environment_.clock.now();
  Tallies tallies_;
  LiveEventCounts events_;

  /// Held for as long as writes are paused, so that they can wait for it without holding `lock_`.
  Mutex gate_;
  mutable FairLock lock_;
  // These two are null if it is unavailable or deleted.
  std::unique_ptr<Structure> structure_ GUARDED_BY(lock_);
  std::unique_ptr<Claims> claims_ GUARDED_BY(lock_);
  std::string why_unavailable_ GUARDED_BY(lock_);
  std::shared_ptr<Journal> journal_ GUARDED_BY(lock_);
  std::vector<Snapshot*> snapshots_ GUARDED_BY(lock_);
  Capture* capture_ GUARDED_BY(lock_) = nullptr;
  Pause pause_ GUARDED_BY(lock_) = Pause::None;
  bool is_deleted_ GUARDED_BY(lock_) = false;

  // `publish` copies these from under the lock, for those who cannot wait for it.
  std::atomic<uint64_t> seed_{0};
  std::atomic<Halves> halves_read_{Halves::Both};
  std::atomic<Millis> next_expiry_{kNever};
  std::atomic<Millis> next_garbage_{kNever};
  std::atomic<uint64_t> memory_bytes_{0};
  std::atomic<uint64_t> evictable_bytes_{0};
  std::atomic<bool> has_journal_{false};
  std::atomic<bool> syncs_each_write_{false};
  std::atomic<bool> is_shared_{false};

  // These are zero unless it is shared, or is being built to replace one that is.
  std::atomic<Millis> log_time_{0};
  std::atomic<uint64_t> agreed_spare_{0};
  std::atomic<Millis> clock_offset_{0};
  std::atomic<bool> log_needs_whole_hashes_{false};

  /// When a write was last refused, or zero if one has succeeded since.
  std::atomic<Millis> refused_at_{0};
  mutable Mutex notes_mutex_;
  std::shared_ptr<Sequencer> sequencer_ GUARDED_BY(notes_mutex_);
  std::string refusal_ GUARDED_BY(notes_mutex_);
  bool is_refusal_for_capacity_ GUARDED_BY(notes_mutex_) = false;
  Millis refusal_logged_at_ GUARDED_BY(notes_mutex_) = 0;
  std::string config_error_ GUARDED_BY(notes_mutex_);
  mutable Status last_status_ GUARDED_BY(notes_mutex_);
};

/// The refusal for a name that stands for no filter or cache of that type.
Error no_such(std::string_view name, Type type);

}  // namespace bloomgauge
