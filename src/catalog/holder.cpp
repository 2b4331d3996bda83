#include "catalog/holder.h"

#include <cassert>
#include <future>
#include <thread>

#include "base/finally.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cache/cache.h"
#include "catalog/capture.h"
#include "catalog/claims.h"
#include "catalog/room.h"
#include "catalog/snapshot.h"
#include "filter/filter.h"

namespace bloomgauge {
namespace {

using std::chrono::steady_clock;
using Role = Operation::Role;

constexpr Millis kRefusalShownFor = 5 * kMinute;
/// Each second, one holder's upkeep may take this long, and so may the warming of its memory.
constexpr std::chrono::milliseconds kLongestUpkeep{500};

std::unique_ptr<Structure> make_structure(const std::string& name, const Settings& settings,
                                          const Environment& environment,
                                          MemoryAccount::BuildingTerms terms) {
  MemoryAccount memory(environment.memory, fmt::format("{} {}", name_of(settings.type), name),
                       std::move(terms));
  if (settings.type == Type::Cache)
    return std::make_unique<Cache>(name, settings, std::move(memory));
  return std::make_unique<Filter>(name, settings, std::move(memory), environment.spill);
}

/// Reads nothing. Once it has run, a shared holder knows all that other sidecars had done before.
class CatchUp final : public Operation {
 public:
  CatchUp() : Operation(Role::Read) {}
  bool step(Structure& /*structure*/, const Effects& /*effects*/) override { return true; }
};

/// Runs work whose failure needs no report here: the journal logs its own, and the work stays due.
bool succeeds(const std::function<Progress()>& work) {
  try {
    return work() == Progress::Done;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Error no_such(std::string_view name, Type type) {
  return {Fault::NotFound, "there is no {} named {}; create it with PUT /v1/{}s/NAME",
          name_of(type), quote(name), name_of(type)};
}

Holder::Holder(std::string name, const Settings& settings, const Environment& environment,
               MemoryAccount::BuildingTerms terms)
    : Holder(std::move(name), settings.type, "", environment) {
  claims_ = std::make_unique<Claims>(
      type_, MemoryAccount(environment.memory, "claiming keys of " + name_, terms));
  structure_ = make_structure(name_, settings, environment, std::move(terms));
}

Holder::Holder(std::string name, Type type, std::string why_unavailable,
               const Environment& environment)
    : name_(std::move(name)),
      type_(type),
      environment_(environment),
      tallies_(type),
      why_unavailable_(std::move(why_unavailable)) {}

Holder::~Holder() = default;

Structure& Holder::structure() const {
  if (is_deleted_) throw no_such(name_, type_);
  if (!structure_) throw Error(Fault::Unavailable, "{}", why_unavailable_);
  return *structure_;
}

/// Calls `change(structure, effects)` under the lock. It waits out any pause that is stricter than
/// `ignored`.
template <class Change>
Progress Holder::write(Patience patience, Change change, Pause ignored) {
  for (Pages discarded;;) {
    if (!lock_.try_lock(patience)) return Progress::Busy;
    {
      const WriteLock lock(lock_, std::adopt_lock);
      if (is_deleted_) return Progress::Replaced;
      if (pause_ <= ignored) {
        Structure& changed = structure();
        // Even a change that fails may have moved a window on, or freed memory.
        const Finally publishing([this]() NO_THREAD_SAFETY_ANALYSIS { publish(); });
        RecordSink* const records = journal_ || !snapshots_.empty() ? this : nullptr;
        Effects effects{log_time_, records, events_, discarded, agreed_spare_};
        if (effects.now == 0) {
          effects.now = environment_.clock.now();
          effects.agreed_spare.reset();
        }
        effects.needs_whole_hashes = needs_whole_hashes();
        if (effects.needs_whole_hashes) effects.keys = capture_;
        effects.claims = claims_.get();
        change(changed, effects);
        return Progress::Done;
      }
    }
    if (patience == Patience::Brief) return Progress::Busy;
    const MutexLock pause_is_over(gate_);
  }
}

void Holder::append(std::string_view record) {
  if (journal_) journal_->append(record);
  for (Snapshot* snapshot : snapshots_) snapshot->follow(record);
}

/// Every copy of a shared filter must refuse the same entries, so there only the log decides.
bool Holder::needs_whole_hashes() const {
  return log_needs_whole_hashes_ || (capture_ != nullptr && !is_shared_);
}

void Holder::abandon_capture() {
  if (capture_ != nullptr) std::exchange(capture_, nullptr)->abandon();
}

void Holder::publish() {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const Hashing hashing = structure_->hashing();
  seed_.store(hashing.seed, kRelaxed);
  halves_read_.store(needs_whole_hashes() ? Halves::Both : hashing.halves, kRelaxed);
  next_expiry_.store(structure_->next_expiry(), kRelaxed);
  next_garbage_.store(structure_->next_garbage(), kRelaxed);
  memory_bytes_.store(structure_->memory().bytes(), kRelaxed);
  evictable_bytes_.store(structure_->memory().evictable(), kRelaxed);
}

Progress Holder::try_run(Operation& operation, Patience patience,
                         const std::function<void()>& ready) {
  const Role role = operation.role();
  try {
    const Progress progress = advance(operation, patience, ready);
    const bool ends_refusal = role == Role::Insert || role == Role::Admin;
    if (progress == Progress::Done && ends_refusal && refused_at_ != 0) refused_at_ = 0;
    return progress;
  } catch (const Error& error) {
    const bool is_shortage =
        error.fault() == Fault::NoRoom || (error.fault() == Fault::Unavailable && has_journal_);
    if (is_shortage && (role == Role::Insert || role == Role::Erase)) note_refusal(error);
    throw;
  }
}

Progress Holder::advance(Operation& operation, Patience patience,
                         const std::function<void()>& ready) {
  if (operation.failure_) std::rethrow_exception(operation.failure_);
  if (is_shared_ && !operation.is_applied_ && !operation.has_caught_up_) {
    if (const std::shared_ptr<Sequencer> log = sequencer()) {
      if (operation.role() != Role::Read) operation.prepare({seed_, halves_read_});
      log->submit(operation, [&operation, ready](std::exception_ptr failure) {
        operation.failure_ = std::move(failure);
        operation.has_caught_up_ = operation.role() == Role::Read;
        ready();
      });
      return Progress::Queued;
    }
  }
  const Progress progress = take_steps(operation, patience, Origin::Request);
  if (progress == Progress::Replaced) {
    operation.has_caught_up_ = false;
    if (is_shared_) return advance(operation, patience, ready);  // It has just become shared.
  }
  if (progress != Progress::Done || !operation.unsynced_) return progress;
  if (patience == Patience::Brief) return Progress::Busy;
  operation.unsynced_->sync_to(operation.journal_position_);
  return Progress::Done;
}

/// Takes the operation's steps on this process's structure.
Progress Holder::take_steps(Operation& operation, Patience patience, Origin origin) {
  const bool reads = operation.role() == Role::Read;
  while (!operation.is_applied_) {
    if (operation.wait_) {
      if (patience == Patience::Brief) return Progress::Busy;
      std::exchange(operation.wait_, {})();
    }
    operation.prepare({seed_, halves_read_});
    const Progress progress =
        reads ? read_step(operation, patience) : write_step(operation, patience, origin);
    if (progress != Progress::Done) return progress;
    if (operation.wait_) continue;
    if (origin != Origin::OthersLogEntry)
      operation.report({name_, environment_.clock.now(), tallies_, events_, environment_.skips});
    if (operation.is_applied_) break;
    if (patience == Patience::Brief) return Progress::Busy;
    if (!reads) let_others_in();
  }
  return Progress::Done;
}

bool Holder::run_unless_deleted(Operation& operation) {
  for (;;) {
    const auto ready = std::make_shared<std::promise<void>>();
    const Progress progress =
        try_run(operation, Patience::Unlimited, [ready] { ready->set_value(); });
    if (progress != Progress::Queued) return progress == Progress::Done;
    ready->get_future().wait();
  }
}

void Holder::run(Operation& operation) {
  if (!run_unless_deleted(operation)) throw no_such(name_, type_);
}

bool Holder::catch_up() {
  CatchUp operation;
  return !sequencer() || run_unless_deleted(operation);
}

Progress Holder::read_step(Operation& operation, Patience patience) {
  const Millis now = read_time();
  if (next_expiry_ <= now && !is_shared_) {
    const Progress progress = write(patience, std::mem_fn(&Structure::expire), Pause::AllButExpiry);
    if (progress != Progress::Done) return progress;
  }
  if (!lock_.try_lock_shared(patience)) return Progress::Busy;
  const ReadLock lock(lock_, std::adopt_lock);
  if (is_deleted_) return Progress::Replaced;
  Pages discarded;
  operation.is_applied_ = operation.step(structure(), {now, nullptr, events_, discarded});
  return Progress::Done;
}

Progress Holder::write_step(Operation& operation, Patience patience, Origin origin) {
  const bool is_own = origin != Origin::OthersLogEntry;
  bool has_become_shared = false;
  const auto step = [&](Structure& changed, const Effects& effects) NO_THREAD_SAFETY_ANALYSIS {
    has_become_shared = is_shared_ && origin == Origin::Request;
    if (has_become_shared) return;
    static LiveEventCounts uncounted;
    operation.is_applied_ = operation.step(
        changed, {effects.now, effects.records, is_own ? events_ : uncounted, effects.discarded,
                  effects.agreed_spare, effects.needs_whole_hashes, effects.keys, effects.claims});
    if (!syncs_each_write_) return;
    operation.unsynced_ = journal_;
    operation.journal_position_ = journal_->position();
  };
  for (Room room(environment_);;) {
    try {
      const Progress progress = write(patience, step);
      return has_become_shared ? Progress::Replaced : progress;
    } catch (const OutOfMemory& refusal) {
      // Making room takes other holders' locks, so it is for a worker, with this one released.
      if (patience == Patience::Brief) return Progress::Busy;
      if (!room.make(refusal.shortfall())) throw;
    }
  }
}

void Holder::note_refusal(const Error& error) {
  const Millis now = environment_.clock.now();
  events_.add(Event::Refusal, 1);
  const MutexLock lock(notes_mutex_);
  refusal_ = error.what();
  is_refusal_for_capacity_ = dynamic_cast<const AtCapacity*>(&error) != nullptr;
  refused_at_ = now;
  if (now - refusal_logged_at_ >= kMinute) {
    refusal_logged_at_ = now;
    log::warning("write_refused", {{"filter", name_}, {"reason", refusal_}});
  }
}

/// Rests between the steps of long work. Without that, a thread that the end of one step wakes
/// could lose the lock to the next step before it gets a core.
void Holder::let_others_in() const {
  if (memory_bytes() > 16 * kMiB) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

Status Holder::status(Patience patience) const {
  const Millis now = environment_.clock.now();
  Status status{.name = name_, .settings = {.type = type_}};
  if (lock_.try_lock_shared(patience)) {
    const ReadLock lock(lock_, std::adopt_lock);
    status.unavailable = why_unavailable_;
    if (structure_) {
      status.settings = structure_->settings();
      status.target_fp_rate = status.settings.fp_rate;
      status.memory_bytes = structure_->memory().bytes() + claims_->memory().bytes();
      status.claims = claims_->held();
      structure_->describe(status, read_time());
      tallies_.describe(status, now);
    }
  }
  MutexLock lock(notes_mutex_);
  // One that is busy, or was deleted a moment ago, is described as it last was.
  if (status.capacity != 0 || !status.unavailable.empty()) {
    last_status_ = status;
  } else {
    status = last_status_;
  }
  status.events = events_.read();
  if (status.guarded) {
    const auto count = [&](Event event) { return static_cast<uint64_t>(status.events[event]); };
    const uint64_t misses = std::min(count(Event::MissBloomFp), count(Event::Unseen));
    status.guarded->stats = {count(Event::Seen), count(Event::Unseen) - misses, misses};
  }
  if (refused_at_ != 0 && now - refused_at_ < kRefusalShownFor) status.refusal = refusal_;
  status.is_refusal_for_capacity = is_refusal_for_capacity_;
  status.config_error = config_error_;
  const std::shared_ptr<Sequencer> log = sequencer_;
  lock.unlock();
  if (log) log->describe(status);
  return status;
}

void Holder::set_config_error(std::string error) {
  const MutexLock lock(notes_mutex_);
  config_error_ = std::move(error);
}

void Holder::maintain() {
  bool more = false;
  const auto step = [&](Structure& changed, const Effects& effects) {
    more = effects.claims->upkeep(effects) || changed.upkeep(effects);
  };
  const auto end = steady_clock::now() + kLongestUpkeep;
  while (succeeds([&] { return write(Patience::Brief, step); }) && more &&
         steady_clock::now() < end)
    let_others_in();
  warm_memory();
  save_tallies(Patience::Brief);
}

void Holder::warm_memory() const {
  for (const auto end = steady_clock::now() + kLongestUpkeep; steady_clock::now() < end;) {
    std::span<char> cold;
    if (lock_.try_lock_shared(Patience::Brief)) {
      const ReadLock lock(lock_, std::adopt_lock);
      if (structure_) cold = structure_->take_cold_memory();
    }
    if (cold.empty()) return;
    const auto start = steady_clock::now();
    warm(cold);
    // Warming blocks every thread that faults in a page, so it rests for as long as it ran.
    std::this_thread::sleep_for(steady_clock::now() - start);
  }
}

void Holder::save_tallies(Patience patience) {
  if (!has_journal_ || !tallies_.take_changed()) return;
  const auto save = [this](Structure& /*unchanged*/, const Effects& effects) {
    Writer operations;
    operations.put(Op::Tallies);
    tallies_.write(operations);
    effects.record(operations);
  };
  if (!succeeds([&] { return write(patience, save); })) tallies_.mark_changed();
}

void Holder::note_stall() {
  next_garbage_ = kNever;
  evictable_bytes_ = 0;
}

std::optional<uint64_t> Holder::give_way(Sacrifice sacrifice, uint64_t bytes, Patience patience) {
  std::optional<uint64_t> freed;
  succeeds([&] {
    return write(patience, [&](Structure& changed, const Effects& effects) {
      freed = changed.give_way(sacrifice, bytes, effects);
    });
  });
  return freed;
}

void Holder::create() { write(Patience::Unlimited, std::mem_fn(&Structure::create)); }

void Holder::replay(Op op, Reader& in) {
  if (op == Op::Tallies) return tallies_.read(in);
  write(Patience::Unlimited, [&](Structure& built, const Effects& effects) {
    op == Op::Claims ? effects.claims->replay(in) : built.replay(op, in, effects);
  });
}

void Holder::finish_loading() {
  write(Patience::Unlimited, std::mem_fn(&Structure::finish_loading));
}

void Holder::open(std::shared_ptr<Journal> journal) {
  {
    const WriteLock lock(lock_);
    if (structure_) {
      structure_->memory().finish_building(is_shared_);
      claims_->memory().finish_building(is_shared_);
    }
    has_journal_ = journal != nullptr;
    syncs_each_write_ = journal && journal->syncs_each_write();
    journal_ = std::move(journal);
  }
  status();  // This fills `last_status_`, which is shown whenever the lock is busy.
}

void Holder::with_writes_paused(const std::function<void()>& work) {
  const MutexLock gate(gate_);
  set_pause(Pause::All);
  const Finally resuming([this] { set_pause(Pause::None); });
  work();
}

void Holder::set_pause(Pause pause) {
  const WriteLock lock(lock_);
  pause_ = pause;
}

/// Freeing a structure takes long, so the caller drops the result once the lock is released.
Holder::Contents Holder::release_contents() {
  for (Snapshot* snapshot : std::exchange(snapshots_, {})) snapshot->abandon();
  abandon_capture();
  next_expiry_ = kNever;
  next_garbage_ = kNever;
  evictable_bytes_ = 0;
  return {std::move(structure_), std::move(claims_)};
}

/// Stores the successor and moves its structure here. Writes must already be paused.
void Holder::take_over(Holder& successor, const Store& store) {
  set_pause(Pause::AllButExpiry);
  std::shared_ptr<Journal> journal = store();
  set_pause(Pause::All);
  Contents next;
  {
    const WriteLock lock(successor.lock_);
    next = successor.release_contents();
  }
  Contents old;
  {
    const WriteLock lock(lock_);
    assert(!is_deleted_);
    old = release_contents();
    structure_ = std::move(next.structure);
    claims_ = std::move(next.claims);
    why_unavailable_.clear();
    tallies_.copy_from(successor.tallies_);
    publish();
  }
  refused_at_ = 0;
  set_config_error("");
  open(std::move(journal));
}

void Holder::replace_with(Holder& successor, const Store& store) {
  with_writes_paused([&] { take_over(successor, store); });
}

void Holder::merge_with(Holder& successor, const Store& store) {
  // Asking for the settings refuses a filter that is unavailable, whose keys a merge would lose.
  replace_filter(
      successor, [this] { settings(); }, &Filter::merge_with, store);
}

void Holder::replace_filter(Holder& successor, const std::function<void()>& first, Inherit inherit,
                            const Store& store) {
  with_writes_paused([&] {
    first();
    // While writes are paused the filter cannot change, so it is read without holding up the lock.
    const Filter* old = nullptr;
    const Claims* old_claims = nullptr;
    {
      const ReadLock lock(lock_);
      old = dynamic_cast<const Filter*>(structure_.get());
      old_claims = claims_.get();
    }
    successor.write(Patience::Unlimited, [&](Structure& built, const Effects& effects) {
      if (old == nullptr) return;
      (dynamic_cast<Filter&>(built).*inherit)(*old, effects);
      effects.claims->inherit(*old_claims, effects);
    });
    successor.tallies_.copy_from(tallies_);
    take_over(successor, store);
  });
}

void Holder::erase(const std::function<void()>& erase_stored) {
  Contents old;
  with_writes_paused([&] {
    erase_stored();
    forget_sequencer();
    const WriteLock lock(lock_);
    old = release_contents();
    is_deleted_ = true;
  });
}

std::shared_ptr<Sequencer> Holder::sequencer() const {
  const MutexLock lock(notes_mutex_);
  return sequencer_;
}

void Holder::start_sharing(std::shared_ptr<Sequencer> sequencer) {
  {
    const MutexLock lock(notes_mutex_);
    sequencer_ = std::move(sequencer);
  }
  {
    const WriteLock lock(lock_);
    abandon_capture();
  }
  is_shared_ = true;
  open(nullptr);
}

void Holder::stop_sharing(const Store& store) {
  with_writes_paused([&] {
    std::shared_ptr<Journal> journal = store();
    forget_sequencer();
    open(std::move(journal));
  });
}

void Holder::forget_sequencer() {
  {
    const WriteLock lock(lock_);
    abandon_capture();
  }
  is_shared_ = false;
  log_needs_whole_hashes_ = false;
  log_time_ = 0;
  clock_offset_ = 0;
  const MutexLock lock(notes_mutex_);
  sequencer_.reset();
}

void Holder::propose(Operation& operation, Writer& out) const {
  const ReadLock lock(lock_);
  const Structure& proposed_to = structure();
  claims_->require_room_for(operation.claims_wanted());
  operation.propose(proposed_to, out);
}

void Holder::follow_log(Millis time, uint64_t spare_bytes) {
  agreed_spare_ = spare_bytes;
  log_time_ = std::max<Millis>(1, time);
}

void Holder::apply(Operation& operation, bool is_own) {
  take_steps(operation, Patience::Unlimited, is_own ? Origin::OwnLogEntry : Origin::OthersLogEntry);
}

void Holder::expire() {
  if (next_expiry_ > log_time_) return;
  write(Patience::Unlimited, std::mem_fn(&Structure::expire));
}

Settings Holder::settings() const {
  const ReadLock lock(lock_);
  return structure().settings();
}

}  // namespace bloomgauge
