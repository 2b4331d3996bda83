#pragma once

#include <condition_variable>
#include <memory>

#include "base/workers.h"
#include "redis/link.h"
#include "redis/log/membership.h"
#include "redis/log/outbox.h"

namespace bloomgauge::redis {

/// Serves the requests for one shared filter or cache, in rounds. A round is one trip to the store:
/// it appends the writes that have gathered as one entry, and reads the log from where the copy
/// stands. A write is answered when its entry is applied, and a read when the log's end is reached.
///
/// Only whoever has the turn may touch the copy. A round keeps the turn while it is at the store,
/// but no thread waits for it there. Thread-safe.
class Rounds {
 public:
  using Instant = std::chrono::steady_clock::time_point;

  /// What rounds cannot do themselves. Each call has the turn, may wait, and may throw.
  class Owner {
   public:
    virtual ~Owner() = default;
    /// Brings the copy and the store into agreement.
    virtual void recover() = 0;
    virtual void become_local() = 0;
    /// The owner, and so the rounds, live for as long as the result does.
    virtual std::shared_ptr<void> pin() = 0;
  };

  /// The copy as it stood when the turn was last given up.
  struct View {
    Provenance provenance;
    SnapshotId snapshot;
    uint64_t branch = 0;
    bool is_checkpoint_due = false;
    /// The server that it serves from. Empty while requests wait or fail.
    std::optional<uint64_t> server;
    std::string why_unavailable = "it is catching up with the store";
    std::optional<Instant> doubted_at;
    bool has_lost_writes = false;
  };

  Rounds(Owner& owner, Copy& copy, Membership membership, Workers& workers, Rollbacks& rollbacks);

  /// As Sequencer::submit.
  void submit(Operation& operation, Sequencer::Done done) EXCLUDES(mutex_);
  /// Fails the requests that have waited too long, and starts a round if none has begun for `idle`.
  void tick(std::chrono::milliseconds idle) EXCLUDES(mutex_);
  View view() const EXCLUDES(mutex_);
  /// Waits for the turn, and runs `work` with it.
  void with_turn(const std::function<void()>& work) EXCLUDES(mutex_);

  // These are for whoever has the turn.
  /// Whether the log continues from the copy. If not, the owner recovers before the next round.
  bool has_place() const { return has_place_; }
  /// Goes on from wherever the copy has been put.
  void resume();
  /// Lets every request go with nothing applied, because the holder is no longer shared.
  void end() { has_ended_ = true; }

 private:
  /// How soon the next round is to begin.
  enum class Pace {
    AtOnce,
    OnRequest,
    OnTick,  ///< Requests wait for it.
    Paused,  ///< Requests are refused until then.
  };

  void start(bool may_wait);
  void send();
  void conclude(Outcome& outcome, bool may_wait);
  Pace take(Outcome& outcome);
  void note_store_time(Millis time);
  Pace follow(const Page& page);
  Pace recover();
  Pace fail(const std::exception_ptr& failure, Pace pace) EXCLUDES(mutex_);
  std::exception_ptr unconfirmed_write() const;
  void note_doubt_and_loss();
  void pass_turn(Pace pace, bool may_wait) EXCLUDES(mutex_);
  void update_view() REQUIRES(mutex_);
  bool is_serving() const;
  void on_worker(const std::string& lane, std::function<void()> job);

  Owner& owner_;
  Workers& workers_;
  Rollbacks& rollbacks_;

  // Whoever has the turn owns these.
  Copy& copy_;
  Membership membership_;
  Pager pager_;
  Outbox outbox_;
  std::vector<Waiter> reading_;
  std::vector<Waiter> answered_;
  /// The server on which the copy's place in the log was last found.
  std::optional<uint64_t> server_;
  Millis sent_at_ = 0;
  /// How far the store's clock is ahead of this process's.
  Millis clock_offset_ = 0;
  bool has_place_ = false;
  bool has_ended_ = false;
  bool round_has_writes_ = false;
  bool round_has_mark_ = false;
  bool was_lost_ = false;
  std::optional<Millis> doubt_noted_until_;
  std::optional<Instant> doubted_at_;
  std::string why_unavailable_;

  mutable Mutex mutex_;
  std::vector<Waiter> reads_ GUARDED_BY(mutex_);
  std::vector<Waiter> writes_ GUARDED_BY(mutex_);
  bool is_turn_taken_ GUARDED_BY(mutex_) = false;
  size_t waiting_for_turn_ GUARDED_BY(mutex_) = 0;
  std::condition_variable_any turn_passed_;
  Pace pace_ GUARDED_BY(mutex_) = Pace::OnRequest;
  Instant passed_at_ GUARDED_BY(mutex_);
  View view_ GUARDED_BY(mutex_);
};

}  // namespace bloomgauge::redis
