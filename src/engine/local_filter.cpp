#include "engine/local_filter.h"

#include <algorithm>

#include "base/finally.h"
#include "base/log.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

/// An add and a remove may share an Idempotency-Key.
std::optional<ReplyMemory::Ticket> ticket_for(const Batch& batch, Op op, Hashes hashes) {
  if (batch.idempotency_key.empty()) return std::nullopt;
  ReplyMemory::Ticket ticket = ReplyMemory::ticket_for(batch.idempotency_key, hashes);
  if (op == Op::Remove) ticket.id = ~ticket.id;
  return ticket;
}

bool lists(const Generations& list, uint64_t id) {
  return std::any_of(list.begin(), list.end(), [id](const Generation& g) { return g.id == id; });
}

}  // namespace

Policy LocalFilter::policy(const Settings& settings) const {
  return {settings, now(), environment_.memory.available()};
}

void LocalFilter::settle_memory() { settle(chain_.bytes() + observer_.bytes() + replies_.bytes()); }

Chain LocalFilter::relisted(const Chain& chain, Generations next) {
  reserve(chain.growth_for(next));
  const bool opens = chain.find_table(next.back().id) == nullptr;
  return chain.relisted(std::move(next), opens ? spare_.take() : Pages());
}

void LocalFilter::create() {
  const Policy rules = policy(settings_);
  // Refuse now a filter that could never rotate.
  reserve(rules.first().front().shape.bytes() * rules.epochs_at_once());
  chain_ = chain_.relisted(rules.first());
  follow_list();
}

void LocalFilter::follow_list() {
  observer_.follow(chain_.generations(), settings_);
  next_expiry_ = policy(settings_).next_expiry(chain_.generations());
  halves_read_ = chain_.halves_read();
  settle_memory();
}

Answers LocalFilter::check(const Batch& batch) {
  // A long one goes in parts, which stay in the processor's cache and let writes in between.
  constexpr size_t kPart = 16384;
  if (batch.keys.size() <= kPart) return check_part(batch);
  about_to_block();
  Answers seen;
  seen.reserve(batch.keys.size());
  for (Batch part = batch; seen.size() < batch.keys.size();) {
    part.keys = batch.keys.subspan(seen.size(), std::min(kPart, batch.keys.size() - seen.size()));
    const Answers more = check_part(part);
    seen.insert(seen.end(), more.begin(), more.end());
  }
  return seen;
}

Answers LocalFilter::check_part(const Batch& batch) {
  LazyHashes lazy(batch.keys, seed(), halves_read_);
  const Hashes hashes = lazy.all();
  if (next_expiry_ != kNever && next_expiry_ <= now()) {
    const std::lock_guard lock(lock_);
    pass_time(false);
  }
  std::shared_lock lock(lock_);
  lazy.require(chain_.halves_read());
  Answers seen = chain_.check(hashes);
  Judgement judgement;
  observer_.judge(hashes, seen, judgement);
  const double fp_rate = combined_fp_rate(chain_.generations());
  const SkipLogging logging = settings_.skip_log;
  lock.unlock();
  count(meter_.observe(judgement.evidence, fp_rate, fp_rate, now()));
  report(batch, {hashes, seen, judgement.verdicts}, 0, seen.size(), fp_rate, logging);
  return seen;
}

Answers LocalFilter::add(const Batch& batch) {
  if (batch.keys.empty()) return {};
  // A ticket is made from whole hashes.
  LazyHashes lazy(batch.keys, seed(),
                  batch.idempotency_key.empty() ? halves_read_.load() : Halves::Both);
  const Hashes hashes = lazy.all();
  Chain::Addition addition;
  Judgement judgement;
  std::optional<Answers> repeated;
  double fp_before = 0;
  double fp_after = 0;
  SkipLogging logging{};
  const Ticket ticket = ticket_for(batch, Op::Add, hashes);
  write_data([&] {
    const Finally settling{[this] { settle_memory(); }};
    repeated = recall_or_make_room(ticket, hashes.size());
    if (repeated) return;
    if (settings_.window != 0) pass_time(true);
    fp_before = combined_fp_rate(chain_.generations());
    addition = add_hashes(lazy, ticket, judgement);
    fp_after = combined_fp_rate(chain_.generations());
    logging = settings_.skip_log;
  });
  if (repeated) return *repeated;
  accepted_write();
  count(Event::Add, hashes.size());
  count(meter_.observe(judgement.evidence, fp_before, fp_after, now()));
  size_t start = 0;
  for (const auto& stretch : addition.stretches) {
    report(batch, {hashes, addition.seen, judgement.verdicts}, start, stretch.end, stretch.fp_rate,
           logging);
    start = stretch.end;
  }
  return std::move(addition.seen);
}

/// The first reply to a repeated request. For a new one, reserves the memory to keep its reply.
std::optional<Answers> LocalFilter::recall_or_make_room(const Ticket& ticket, size_t keys) {
  if (!ticket) return std::nullopt;
  if (auto first = replies_.recall(*ticket, keys, now())) return first;
  if (replies_.bytes() + ReplyMemory::bytes_for(keys) > environment_.memory.limit() / 4) {
    throw Error(Fault::NoRoom,
                "the replies kept for Idempotency-Key fill their quarter of the memory budget; "
                "send larger batches, or raise --max-memory");
  }
  reserve(ReplyMemory::bytes_for(keys));
  return std::nullopt;
}

/// Journals an add or a remove in one record with its reply, and keeps that reply.
void LocalFilter::commit_keys(Op op, Hashes hashes, const Homes& homes, bool relisted,
                              const Ticket& ticket, const Answers& answers) {
  Writer reply;
  if (ticket) ReplyMemory::write(reply, *ticket, answers, now());
  if (is_recorded()) {
    Writer operations;
    if (relisted || list_unrecorded_) write_list(operations, chain_.generations());
    write_keys(operations, op, hashes, homes);
    if (ticket) operations.put(Op::Reply);
    operations.put_raw(reply.bytes());
    record(operations);
    list_unrecorded_ = false;
  }
  Reader in(reply.bytes());
  if (ticket) replies_.replay(in);
}

Chain::Addition LocalFilter::add_hashes(LazyHashes& lazy, const Ticket& ticket,
                                        Judgement& judgement) {
  lazy.require(chain_.halves_read());
  const Hashes hashes = lazy.all();
  reserve(observer_.growth_for(hashes.size()));
  uint64_t reserved = chain_.bytes();
  const auto reserve_up_to = [&](uint64_t bytes) {
    if (bytes > reserved) reserve(bytes - reserved);
    reserved = std::max(reserved, bytes);
  };

  Generations before;
  const auto make_room = [&](const Chain& full) {
    if (before.empty()) before = full.generations();
    Generations next = policy(settings_).after_full(full.generations());
    reserve_up_to(full.bytes() + full.growth_for(next));
    lazy.require(next.back().shape.halves_read());
    return full.relisted(std::move(next), spare_.take());
  };
  const auto commit = [&](const Chain::Addition& addition) {
    reserve_up_to(chain_.bytes());  // A cuckoo table grows with repeated keys.
    commit_keys(Op::Add, hashes, addition.homes, addition.relisted, ticket, addition.seen);
  };
  Chain::Addition addition =
      chain_.add(hashes, Policy(settings_, 0), std::ref(make_room), std::ref(commit));

  if (addition.relisted) {
    const Generation& full = before.back();
    adopt_list(before, full.keys >= full.capacity
                           ? "the newest generation reached its capacity"
                           : "the bits set reached their share of the target");
  }
  chain_.drop_older_copies(hashes, addition.homes);
  // Answers from before a drop cannot be judged by the shadows that are left.
  observer_.add(hashes, addition.homes, addition.seen, addition.last_drop, judgement);
  return addition;
}

Answers LocalFilter::remove(const Batch& batch) {
  const std::vector<Hash> hashes = hash_keys(batch.keys, seed());
  const Ticket ticket = ticket_for(batch, Op::Remove, hashes);
  Answers removed(hashes.size());
  std::optional<Answers> repeated;
  write_data([&] {
    require_removal(settings_.kind);
    const Finally settling{[this] { settle_memory(); }};
    repeated = recall_or_make_room(ticket, hashes.size());
    if (repeated) return;
    pass_time(false);
    const Homes homes = chain_.remove(hashes, [&](const Homes& found) {
      std::transform(found.begin(), found.end(), removed.begin(),
                     [](uint8_t home) { return home != kNoHome; });
      commit_keys(Op::Remove, hashes, found, false, ticket, removed);
    });
    observer_.remove(hashes, homes);
  });
  if (repeated) return *repeated;
  count(Event::Remove, std::count(removed.begin(), removed.end(), 1));
  return removed;
}

Rotation LocalFilter::rotate(std::optional<uint64_t> capacity) {
  about_to_block();
  Rotation rotation;
  write([&] {
    Settings next = settings_;
    next.capacity = capacity.value_or(next.capacity);
    next.validate();
    pass_time(false);
    const uint64_t held = observer_.keys_held(chain_.generations());
    change(next, policy(next).after_manual_rotate(chain_.generations()), "it was asked to");
    rotation.at_risk_keys = observer_.keys_held(chain_.generations());
    rotation.dropped_keys = held - std::min(held, rotation.at_risk_keys);
  });
  accepted_write();
  return rotation;
}

void LocalFilter::patch(const SettingsEdit& edit) {
  about_to_block();
  write([&] {
    Settings next = settings_;
    edit(next);
    settings_.validate_change_to(next);
    if (next == settings_) return;
    pass_time(false);
    Settings same_tables = settings_;
    same_tables.skip_log = next.skip_log;
    change(next,
           next == same_tables ? chain_.generations()
                               : policy(next).after_change(chain_.generations(), settings_),
           "its settings changed");
  });
  accepted_write();
}

/// Moves to new settings and a new list, or throws having changed nothing.
void LocalFilter::change(const Settings& settings, Generations next, std::string_view reason) {
  const Finally settling{[this] { settle_memory(); }};
  Chain chain = relisted(chain_, std::move(next));
  Writer operations;
  operations.put(Op::Settings);
  settings.write(operations);
  write_list(operations, chain.generations());
  record(operations);
  list_unrecorded_ = false;
  settings_ = settings;
  const Chain before = std::exchange(chain_, std::move(chain));
  adopt_list(before.generations(), reason);
}

/// A window ends on time even if the journal is failing, so the record of it waits for the next
/// write. A restart before then comes to the same list, or a later one.
void LocalFilter::pass_time(bool adding) {
  const Policy rules = policy(settings_);
  if (!rules.is_due(chain_.generations(), adding)) return;
  Generations next = rules.after_time(chain_.generations(), adding);
  Chain chain = adding ? relisted(chain_, std::move(next)) : chain_.relisted(std::move(next));
  const Chain before = std::exchange(chain_, std::move(chain));
  list_unrecorded_ = true;
  adopt_list(before.generations(), "its window moved on");
}

/// Brings everything else in line with a list that was `before`, and says what happened.
void LocalFilter::adopt_list(const Generations& before, std::string_view reason) {
  const Generations& list = chain_.generations();
  const uint64_t held = observer_.keys_held(before);
  bool dropped = false;
  for (const Generation& generation : before) {
    dropped = dropped || (generation.keys != 0 && !lists(list, generation.id));
  }
  follow_list();
  const uint64_t dropped_keys =
      dropped ? held - std::min(held, observer_.keys_held(chain_.generations())) : 0;
  count(Event::Forgotten, dropped_keys);

  const uint64_t opened = list.back().id - std::min(list.back().id, before.back().id);
  const bool rotated = list.back().epoch != before.back().epoch;
  count(rotated ? Event::Rotation : Event::Growth, opened);
  if (opened == 0 && !dropped) return;
  std::string_view event = "generation_dropped";
  if (opened != 0) event = rotated ? "filter_rotated" : "filter_grew";
  log::info(event, {{"filter", name()},
                    {"reason", reason},
                    {"generations", list.size()},
                    {"capacity", allocated_capacity(list)},
                    {"dropped_keys", dropped_keys},
                    {"estimated_fp_rate", combined_fp_rate(list)},
                    {"table_bytes", chain_.bytes()}});
}

void LocalFilter::do_upkeep() {
  const auto is_due = [this] {
    const std::shared_lock lock(lock_);
    return next_expiry_ <= now() || replies_.has_expired(now());
  };
  while (is_due()) {
    const std::lock_guard lock(lock_);
    pass_time(false);
    replies_.expire(now());
    settle_memory();
  }
  prepare_next_table();
  warm_memory([this] {
    std::span<char> cold;
    for (size_t place = chain_.generations().size(); place-- > 0 && cold.empty();) {
      cold = chain_.table(place).take_cold_memory(chain_.generations()[place].keys);
    }
    return cold.empty() ? spare_.take_cold() : cold;
  });
}

/// Holds spare memory while adds come at a pace that will soon call for another table.
void LocalFilter::prepare_next_table() {
  constexpr uint64_t kUpkeepsAhead = 10;
  std::shared_lock reading(lock_);
  const uint64_t keys = chain_.generations().back().keys;
  const uint64_t before = std::exchange(keys_at_upkeep_, keys);
  const uint64_t pace = keys >= before ? keys - before : keys;
  const Policy soon(settings_, now() + kUpkeepsAhead * kSecond);
  const uint64_t wanted =
      pace == 0 ? 0 : soon.next_table_bytes(chain_.generations(), pace * kUpkeepsAhead);
  if (wanted != 0) spare_kept_until_ = now() + kMinute;
  const bool will_do =
      wanted != 0 ? wanted <= spare_.bytes() : spare_.bytes() == 0 || now() < spare_kept_until_;
  reading.unlock();
  if (will_do) return;
  SpareMemory other(environment_.memory, wanted);  // And then the old one, freed without the lock.
  const std::lock_guard lock(lock_);
  std::swap(spare_, other);
}

void LocalFilter::merge_with(const LocalFilter& target) {
  if (settings_.kind != Kind::Bloom || target.settings_.kind != Kind::Bloom) {
    throw Error(Fault::Conflict,
                "only filters of kind bloom can be merged; add the keys themselves instead");
  }
  if (target.settings_.window != 0) {
    throw Error(Fault::Conflict,
                "a filter with a window cannot be merged into, because its keys' ages would be "
                "lost; add the keys themselves instead");
  }
  if (seed() != target.seed()) {
    throw Error(Fault::Conflict,
                "the two filters have different seeds, so a key's bits are not the same in both; "
                "add the keys themselves instead");
  }
  settings_ = target.settings_;
  reserve(target.memory_bytes() + chain_.bytes());
  const Chain merged = chain_.merged_with(target.chain_, settings_.fp_rate, now());
  observer_.merge(target.observer_);
  const double fp_rate = combined_fp_rate(merged.generations());
  const uint64_t keys = observer_.keys_held(merged.generations());
  if (fp_rate > settings_.fp_rate || merged.generations().size() >= kMostGenerations ||
      (settings_.when_full == WhenFull::Reject && keys > settings_.capacity)) {
    throw Error(Fault::Conflict,
                "merged, the filter would hold {} keys in {} generations at a false-positive rate "
                "of {}, against a capacity of {} and a target of {}; PATCH it to allow that first",
                keys, merged.generations().size(), format_percent(fp_rate), settings_.capacity,
                format_percent(settings_.fp_rate));
  }
  chain_ = relisted(merged, policy(settings_).after_change(merged.generations(), settings_));
  replies_ = target.replies_;
  Writer tallies;
  target.write_tallies(tallies);
  Reader in(tallies.bytes());
  read_tallies(in);
  follow_list();
}

void LocalFilter::describe(Status& status) const {
  const Generations& list = chain_.generations();
  status.n = observer_.keys_held(chain_.generations());
  status.capacity = policy(settings_).capacity(list, status.n);
  status.generations = list.size();
  uint64_t cells = 0;
  double cells_in_use = 0;
  for (size_t place = 0; place < list.size(); ++place) {
    cells += list[place].shape.cells;
    cells_in_use += chain_.table(place).fill() * static_cast<double>(list[place].shape.cells);
  }
  status.m = cells;
  status.k = list.back().shape.probes();
  status.fill =
      list.size() == 1 ? chain_.table(0).fill() : cells_in_use / static_cast<double>(cells);
  status.estimated_fp_rate = combined_fp_rate(list);
  status.measured = meter_.read(*status.estimated_fp_rate, now());
  status.distinct_keys = observer_.keys_ever();
  status.expected_wrong_skips = expected_wrong_skips();
  status.memory_bytes += meter_.bytes();
  const Millis unforgotten = std::max<Millis>(0, now() - list.front().follows);
  if (settings_.window != 0) {
    status.retention = std::min(settings_.window, unforgotten);
  } else if (list.front().follows != 0) {
    status.retention = unforgotten;
  }
}

}  // namespace bloomgauge
