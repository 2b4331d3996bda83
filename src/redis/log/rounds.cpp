#include "redis/log/rounds.h"

#include <algorithm>

#include "base/deferred.h"
#include "base/finally.h"
#include "base/units.h"

namespace bloomgauge::redis {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

/// Each round reads the log's last entry again, so a small mark follows any larger than this.
constexpr size_t kLargestLastEntry = 2 * kKiB;
constexpr milliseconds kPause{250};

std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

template <class... Args>
std::exception_ptr unavailable(fmt::format_string<Args...> detail, Args&&... args) {
  return std::make_exception_ptr(Error(Fault::Unavailable, detail, std::forward<Args>(args)...));
}

}  // namespace

Rounds::Rounds(Owner& owner, Copy& copy, Membership membership, Workers& workers,
               Rollbacks& rollbacks)
    : owner_(owner),
      workers_(workers),
      rollbacks_(rollbacks),
      copy_(copy),
      membership_(membership),
      pager_(copy.log().pager()) {}

void Rounds::submit(Operation& operation, Sequencer::Done done) {
  const auto deadline = steady_clock::now() + milliseconds(copy_.log().client().timeout());
  MutexLock lock(mutex_);
  if (pace_ == Pace::Paused) throw Error(Fault::Unavailable, "{}", view_.why_unavailable);
  (operation.role() == Operation::Role::Read ? reads_ : writes_)
      .push_back({&operation, std::move(done), deadline});
  if (is_turn_taken_ || waiting_for_turn_ > 0 || pace_ == Pace::OnTick) return;
  is_turn_taken_ = true;
  lock.unlock();
  // The requests that the event loop has yet to read can then share this round.
  Deferred::defer([this, pinned = owner_.pin()] { start(false); });
}

void Rounds::tick(milliseconds idle) {
  const auto now = steady_clock::now();
  std::vector<Waiter> late;
  MutexLock lock(mutex_);
  for (std::vector<Waiter>* queue : {&reads_, &writes_}) {
    const auto overdue = std::stable_partition(
        queue->begin(), queue->end(), [&](const Waiter& waiter) { return waiter.deadline > now; });
    std::move(overdue, queue->end(), std::back_inserter(late));
    queue->erase(overdue, queue->end());
  }
  const milliseconds rest = pace_ == Pace::Paused   ? kPause
                            : pace_ == Pace::OnTick ? milliseconds(0)
                                                    : idle;
  const bool begins = !is_turn_taken_ && waiting_for_turn_ == 0 && now - passed_at_ >= rest;
  is_turn_taken_ = is_turn_taken_ || begins;
  const std::string why = late.empty() ? "" : view_.why_unavailable;
  lock.unlock();

  const Client& client = copy_.log().client();
  for (const Waiter& waiter : late) {
    waiter.done(why.empty() ? unavailable("{} did not answer within {}", client.source(),
                                          format_duration(client.timeout()))
                            : unavailable("{}", why));
  }
  if (begins) start(false);
}

Rounds::View Rounds::view() const {
  const MutexLock lock(mutex_);
  return view_;
}

void Rounds::with_turn(const std::function<void()>& work) {
  {
    const MutexLock lock(mutex_);
    ++waiting_for_turn_;
    while (is_turn_taken_) turn_passed_.wait(mutex_);
    --waiting_for_turn_;
    is_turn_taken_ = true;
  }
  const Finally passing([this] { pass_turn(Pace::OnRequest, false); });
  work();
}

void Rounds::resume() {
  has_place_ = true;
  server_.reset();
  why_unavailable_.clear();
  membership_.hasten_heartbeat();
}

void Rounds::on_worker(const std::string& lane, std::function<void()> job) {
  workers_.submit([pinned = owner_.pin(), job = std::move(job)] { job(); }, lane);
}

bool Rounds::is_serving() const {
  return has_place_ && server_ == copy_.ledger.server && copy_.ledger.allows_service();
}

/// Does whatever is next with the turn. `may_wait` says whether this thread may wait for a lock.
void Rounds::start(bool may_wait) {
  if (has_ended_) return on_worker("rounds", [this] { pass_turn(Pace::OnRequest, true); });
  if (!has_place_) return on_worker("recovery", [this] { pass_turn(recover(), true); });

  std::vector<Waiter> writes;
  {
    const MutexLock lock(mutex_);
    if (is_serving() && membership_.is_known() && outbox_.is_empty() && !writes_.empty()) {
      if (!may_wait) return on_worker("rounds", [this] { start(true); });
      writes.swap(writes_);
    }
    move_all(reads_, reading_);
  }
  if (!writes.empty()) outbox_.fill(copy_, std::move(writes), answered_);
  send();
}

void Rounds::send() {
  const StoredLog& log = copy_.log();
  std::vector<Command> commands;
  std::optional<std::string> writes = is_serving() ? outbox_.take_unsent() : std::nullopt;
  round_has_writes_ = writes.has_value();
  round_has_mark_ =
      server_ && (membership_.is_mark_due(copy_.ledger, *server_) ||
                  copy_.holder->is_expiry_due() || (writes && writes->size() > kLargestLastEntry));
  if (writes) commands.push_back(log.appending(std::move(*writes)));
  if (server_ && round_has_mark_)
    commands.push_back(log.appending(membership_.mark(copy_.ledger, *server_)));
  if (commands.empty()) commands.push_back(log.proving_master());
  if (auto leave = is_serving() ? membership_.retire_predecessor() : std::nullopt)
    commands.push_back(log.appending(std::move(*leave)));
  commands.push_back(pager_.request(copy_.position));

  const auto done = [this, pinned = owner_.pin()](Outcome outcome) {
    const bool has_news = !outcome.replies.empty() && outcome.replies.back().items.size() > 1;
    if (!has_news) return conclude(outcome, false);
    on_worker("rounds",
              [this, outcome = std::move(outcome)]() mutable { conclude(outcome, true); });
  };
  sent_at_ = copy_.catalog().environment().clock.now();
  log.client().send(std::move(commands), done, server_);
}

void Rounds::conclude(Outcome& outcome, bool may_wait) {
  Pace pace{};
  try {
    pace = take(outcome);
  } catch (const std::exception&) {
    server_.reset();
    has_place_ = has_place_ && copy_.is_whole;
    if (!has_place_) outbox_.abandon(unconfirmed_write(), answered_);
    pace = fail(std::current_exception(), has_place_ ? Pace::OnRequest : Pace::Paused);
  }
  pass_turn(pace, may_wait);
}

Rounds::Pace Rounds::take(Outcome& outcome) {
  if (outcome.failure) throw Error(*outcome.failure);
  if (outcome.is_other_server) {
    server_.reset();
    return Pace::AtOnce;
  }
  const Client& client = copy_.log().client();
  const Reply& first = outcome.replies.front();
  try {
    client.checked(first);
  } catch (const Error&) {
    if (!first.is_error("OOM")) throw;
    // A store that is full can still be read, so only the writes fail.
    if (round_has_writes_) outbox_.abandon(std::current_exception(), answered_);
  }
  if (first.kind == Reply::Kind::Text) note_store_time(EntryId::parse(first.text).time);
  client.checked(outcome.replies.back());
  const std::optional<Page> page = pager_.take(std::move(outcome.replies.back()), copy_.position);
  if (!page) {
    has_place_ = false;
    return Pace::AtOnce;
  }
  server_ = outcome.server;
  return follow(*page);
}

/// The store read its clock at some moment during the round. The offset moves only as far as that
/// proves it wrong, so that a slow reply does not keep expired values alive.
void Rounds::note_store_time(Millis time) {
  const Millis now = std::max(sent_at_, copy_.catalog().environment().clock.now());
  clock_offset_ = std::clamp(clock_offset_, time - now, time - sent_at_);
  copy_.holder->set_clock_offset(clock_offset_);
}

Rounds::Pace Rounds::follow(const Page& page) {
  for (const LogEntry& entry : page.entries) {
    if (outbox_.holds(entry)) {
      outbox_.apply(copy_, entry, answered_);
      continue;
    }
    const Ledger::Effect effect = copy_.follow(entry);
    if (effect == Ledger::Effect::MoveOut) owner_.become_local();
    if (effect == Ledger::Effect::Restart) has_place_ = false;
    if (has_ended_ || !has_place_) return Pace::AtOnce;
  }
  if (!page.is_last) return Pace::AtOnce;

  outbox_.note_not_arrived();
  note_doubt_and_loss();
  const StoredLog& log = copy_.log();
  if (copy_.ledger.is_lost()) {
    return fail(
        unavailable("{} has lost writes to {}, and no running sidecar holds them; start one "
                    "that does, restore newer data to the store, import a backup, go on "
                    "without them with PATCH {{\"shared\": true}}, or PUT its settings with "
                    "?reset=true",
                    log.client().source(), log.name()),
        Pace::Paused);
  }
  why_unavailable_.clear();
  if (is_serving()) {
    if (!membership_.has_marked() || (copy_.holder->is_expiry_due() && !round_has_mark_))
      return Pace::AtOnce;
    move_all(reading_, answered_);
    membership_.follow(copy_.ledger.roll);
    if (!membership_.is_known()) return Pace::OnTick;
    if (copy_.ledger.is_paused()) return Pace::OnTick;
    return outbox_.is_empty() ? Pace::OnRequest : Pace::AtOnce;
  }
  if (server_ && membership_.is_mark_awaited(copy_.ledger, *server_) && !round_has_mark_)
    return Pace::AtOnce;
  why_unavailable_ =
      fmt::format("{} may have gone back in time, and the sidecars are checking it; try again",
                  log.client().source());
  return Pace::OnTick;
}

void Rounds::note_doubt_and_loss() {
  const Ledger& ledger = copy_.ledger;
  if (ledger.is_lost() && !was_lost_) rollbacks_.note(Rollback::Lost, copy_.log().name());
  // A doubt is not counted if it arose before this sidecar joined, or from accepting a loss.
  if (doubt_noted_until_ && ledger.doubted_at > *doubt_noted_until_ && !was_lost_) {
    rollbacks_.note(Rollback::Unconfirmed, copy_.log().name());
    doubted_at_ = steady_clock::now();
  }
  doubt_noted_until_ = std::max(ledger.doubted_at, doubt_noted_until_.value_or(0));
  was_lost_ = ledger.is_lost();
}

Rounds::Pace Rounds::recover() {
  try {
    owner_.recover();
  } catch (const std::exception& error) {
    return fail(unavailable("{}", error.what()), Pace::Paused);
  }
  resume();
  return Pace::AtOnce;
}

/// Refuses every request but those in the outbox, which may yet turn up in the log.
Rounds::Pace Rounds::fail(const std::exception_ptr& failure, Pace pace) {
  why_unavailable_ = message_of(failure);
  {
    const MutexLock lock(mutex_);
    move_all(reads_, reading_);
    move_all(writes_, reading_);
  }
  const std::exception_ptr refusal = unavailable("{}", why_unavailable_);
  for (Waiter& waiter : reading_) waiter.refusal = refusal;
  move_all(reading_, answered_);
  return pace;
}

std::exception_ptr Rounds::unconfirmed_write() const {
  return unavailable(
      "{} did not confirm the write, which may or may not have been made; an add that carries an "
      "Idempotency-Key is safe to repeat",
      copy_.log().client().source());
}

void Rounds::update_view() {
  const Ledger& ledger = copy_.ledger;
  view_.provenance = ledger.provenance;
  view_.snapshot = ledger.snapshot;
  view_.branch = ledger.branch;
  view_.is_checkpoint_due = ledger.is_checkpoint_due();
  view_.server = is_serving() ? server_ : std::nullopt;
  if (copy_.is_whole || !why_unavailable_.empty()) view_.why_unavailable = why_unavailable_;
  view_.doubted_at = doubted_at_;
  view_.has_lost_writes = ledger.is_lost();
}

void Rounds::pass_turn(Pace pace, bool may_wait) {
  if (has_ended_) {
    outbox_.abandon(nullptr, answered_);
  } else if (outbox_.was_overtaken(copy_) || outbox_.is_overdue()) {
    outbox_.abandon(unconfirmed_write(), answered_);
  }
  std::vector<Waiter> answered = std::exchange(answered_, {});
  MutexLock lock(mutex_);
  move_all(reading_, reads_);
  std::erase_if(answered, [this](Waiter& waiter) NO_THREAD_SAFETY_ANALYSIS {
    if (!std::exchange(waiter.is_outdated, false)) return false;
    writes_.push_back(std::move(waiter));
    return true;
  });
  if (has_ended_) {
    move_all(reads_, answered);
    move_all(writes_, answered);
    pace = Pace::OnRequest;
  }
  update_view();
  pace_ = pace;
  passed_at_ = steady_clock::now();
  const bool is_wanted = pace == Pace::OnRequest && !(reads_.empty() && writes_.empty());
  const bool goes_on = (pace == Pace::AtOnce || is_wanted) && waiting_for_turn_ == 0;
  is_turn_taken_ = goes_on;
  if (waiting_for_turn_ > 0) turn_passed_.notify_one();
  lock.unlock();

  if (goes_on) start(may_wait);
  Deferred wakeups;  // Each event loop is woken once, when all its answers are ready.
  const Deferred::Scope scope(wakeups);
  for (const Waiter& waiter : answered) waiter.done(waiter.refusal);
}

}  // namespace bloomgauge::redis
