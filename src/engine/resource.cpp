#include "engine/resource.h"

#include <thread>

#include "base/log.h"
#include "base/pages.h"
#include "base/units.h"
#include "engine/snapshot.h"

namespace bloomgauge {
namespace {

/// Charged for each filter or cache besides its memory_bytes: its own structures, and its meter,
/// which grows on reads, when nothing may be refused.
constexpr uint64_t kOverhead = 20 * kKiB;
constexpr Millis kRefusalShownFor = 5 * kMinute;

/// For work that no request waits for. The disk or the store reports its own failure, and the
/// work is still due next time.
bool succeeds(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Replaced&) {
    return false;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Resource::Resource(std::string name, const Settings& settings, const Environment& environment)
    : environment_(environment),
      settings_(settings),
      name_(std::move(name)),
      type_(settings.type),
      is_shared_(settings.shared),
      seed_(settings.seed),
      memory_(environment.memory),
      events_(std::make_shared<EventCounts<std::atomic<double>>>()) {}

Settings Resource::settings() const {
  const std::shared_lock lock(lock_);
  return settings_;
}

Status Resource::status() const {
  Status status{.name = name_};
  {
    const std::shared_lock lock(lock_);
    status.settings = settings_;
    status.target_fp_rate = settings_.fp_rate;
    status.memory_bytes = memory_bytes_;
    describe(status);
  }
  for (size_t i = 0; i < EventCounts<double>::kEvents; ++i) {
    status.events[static_cast<Event>(i)] = (*events_)[static_cast<Event>(i)];
  }
  const std::lock_guard lock(notes_mutex_);
  if (refused_at_ != 0 && now() - refused_at_ < kRefusalShownFor) status.refusal = refusal_;
  status.config_error = config_error_;
  last_status_ = std::make_unique<Status>(status);
  return status;
}

Status Resource::recent_status() const {
  try {
    const NonBlockingScope scope;
    return status();
  } catch (const WouldBlock&) {
    const std::lock_guard lock(notes_mutex_);
    if (last_status_) return *last_status_;
  }
  return status();
}

void Resource::set_config_error(std::string error) {
  const std::lock_guard lock(notes_mutex_);
  config_error_ = std::move(error);
}

bool Resource::establish(IfPresent /*if_present*/, const Resource* /*predecessor*/) {
  create();
  return true;
}

void Resource::maintain() {
  succeeds([this] { do_upkeep(); });
  save_tallies();
}

void Resource::save_tallies() {
  if (!journal_ || !tallies_changed_.exchange(false)) return;
  const auto save = [this] {
    Writer operations;
    operations.put(Op::Tallies);
    write_tallies(operations);
    record(operations);
  };
  if (!succeeds([&] { write_unasked(save); })) tallies_changed_ = true;
}

void Resource::replace(const std::function<void()>& install) {
  const std::shared_lock lock(lock_);
  install();
  replaced_ = true;
}

void Resource::record(const Writer& operations) {
  if (journal_) journal_->append(operations.bytes());
  if (has_snapshots_) {
    const std::lock_guard lock(snapshots_mutex_);
    for (Snapshot* snapshot : snapshots_) snapshot->follow(operations.bytes());
  }
}

void Resource::warm_memory(const std::function<std::span<char>()>& take) const {
  using std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kLongest{500};
  for (const auto end = steady_clock::now() + kLongest; steady_clock::now() < end && !replaced_;) {
    std::shared_lock lock(lock_);
    const std::span<char> cold = take();
    lock.unlock();
    if (cold.empty()) return;
    const auto start = steady_clock::now();
    warm(cold);
    // It held up every thread that needed new memory, so they get as long again.
    std::this_thread::sleep_for(steady_clock::now() - start);
  }
}

void Resource::accepted_write() const {
  if (refused_at_ != 0) refused_at_ = 0;
}

void Resource::tallies_changed() const {
  if (!tallies_changed_) tallies_changed_ = true;
}

void Resource::note_refusal(const Error& error) {
  count(Event::Refusal, 1);
  const std::lock_guard lock(notes_mutex_);
  refusal_ = error.what();
  refused_at_ = now();
  if (now() - refusal_logged_at_ >= kMinute) {
    refusal_logged_at_ = now();
    log::warning("write_refused", {{"filter", name_}, {"reason", refusal_}});
  }
}

std::optional<uint64_t> Resource::give_way(Sacrifice sacrifice, uint64_t bytes) {
  // One that is shared has nothing to give, and its lock may be waiting for the network.
  if (is_shared_) return std::nullopt;
  std::optional<uint64_t> freed;
  succeeds([&] { write_unasked([&] { freed = release(sacrifice, bytes); }); });
  return freed;
}

void Resource::reserve(uint64_t bytes) {
  if (memory_.bytes() == 0) bytes += kOverhead;
  Budget& budget = environment_.memory;
  const uint64_t limit = budget.limit() + (overdraft_ != 0 ? overdraft_ + kOverhead : 0);
  // Nothing is evicted for what is loaded at start-up, whose overdraft is the whole budget.
  const bool makes_room = !built_ && overdraft_ < budget.limit();
  for (Room room(budget, environment_.neighbours); !memory_.try_grow(bytes);) {
    const uint64_t needed = budget.used() + bytes;
    if (needed <= limit) {
      if (overdraft_ != 0) return memory_.settle(memory_.bytes() + bytes);
      continue;
    }
    // An overdraft is the memory of the one it replaces, which therefore has nothing more to give.
    if (makes_room && room.make(needed - limit, overdraft_ != 0 ? name_ : "")) continue;
    throw OutOfMemory(
        {Fault::NoRoom,
         "{} {} needs {} more memory, and {} of the {} budget is free; raise --max-memory, "
         "or delete or shrink something",
         name_of(type_), name_, format_size(bytes), format_size(budget.available()),
         format_size(budget.limit())},
        needed - limit);
  }
}

void Resource::settle(uint64_t bytes) {
  const uint64_t evictable = count_evictable();
  memory_.settle(bytes + kOverhead, evictable);
  memory_bytes_.store(bytes, std::memory_order_relaxed);
  evictable_bytes_.store(evictable, std::memory_order_relaxed);
}

void Resource::charge(uint64_t bytes) {
  if (bytes + kOverhead > memory_.bytes())
    reserve(bytes + kOverhead - std::max(kOverhead, memory_.bytes()));
  settle(bytes);
}

uint64_t Resource::memory_ceiling() const {
  const Budget& budget = environment_.memory;
  const uint64_t others =
      budget.used() - memory_.bytes() + kOverhead + Room::promised_to_others(budget);
  return budget.limit() - std::min(budget.limit(), others);
}

void Resource::count(const FpMeter::Counts& evidence) const {
  count(Event::FalsePositive, evidence.false_positives);
  count(Event::TrueNegative, evidence.true_negatives);
}

void Resource::replay_settings(Reader& in) {
  const Settings next = Settings::read(in);
  settings_.validate_change_to(next);
  settings_ = next;
}

void Resource::adopt_settings(const Settings& settings) {
  settings_ = settings;
  seed_ = settings.seed;
}

void Resource::reject(Op op) {
  throw Error(Fault::Invalid, "the data holds operation {} out of place", static_cast<int>(op));
}

}  // namespace bloomgauge
