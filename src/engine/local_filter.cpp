#include "engine/local_filter.h"

#include <algorithm>

#include "base/finally.h"
#include "base/log.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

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
  return chain.relisted(std::move(next));
}

void LocalFilter::create() {
  chain_ = relisted(chain_, policy(settings_).first());
  follow_list();
}

void LocalFilter::follow_list() {
  observer_.follow(chain_.generations(), settings_);
  next_expiry_ = policy(settings_).next_expiry(chain_.generations());
  settle_memory();
}

Answers LocalFilter::check(const Batch& batch) {
  const std::vector<Hash> hashes = hash_keys(batch.keys, seed());
  if (next_expiry_ != kNever && next_expiry_ <= now()) {
    const std::lock_guard lock(lock_);
    pass_time(false);
  }
  std::shared_lock lock(lock_);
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
  const std::vector<Hash> hashes = hash_keys(batch.keys, seed());
  if (hashes.empty()) return {};
  Chain::Addition addition;
  Judgement judgement;
  std::optional<Answers> repeated;
  double fp_before = 0;
  double fp_after = 0;
  SkipLogging logging{};
  write([&] {
    if (!batch.idempotency_key.empty()) {
      repeated = replies_.recall(ReplyMemory::ticket_for(batch.idempotency_key, hashes),
                                 hashes.size(), now());
      if (repeated) return;
    }
    const Finally settling{[this] { settle_memory(); }};
    if (settings_.window != 0) pass_time(true);
    fp_before = combined_fp_rate(chain_.generations());
    addition = add_hashes(batch, hashes, judgement);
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

Chain::Addition LocalFilter::add_hashes(const Batch& batch, Hashes hashes, Judgement& judgement) {
  const uint64_t reply_bytes =
      batch.idempotency_key.empty() ? 0 : ReplyMemory::bytes_for(hashes.size());
  if (reply_bytes != 0 && replies_.bytes() + reply_bytes > environment_.memory.limit() / 4) {
    throw Error(Fault::NoRoom,
                "the replies kept for Idempotency-Key fill their quarter of the memory budget; "
                "send larger batches, or raise --max-memory");
  }
  reserve(observer_.growth_for(hashes.size()) + reply_bytes);
  uint64_t reserved = chain_.bytes();
  const auto reserve_up_to = [&](uint64_t bytes) {
    if (bytes > reserved) reserve(bytes - reserved);
    reserved = std::max(reserved, bytes);
  };

  Generations before;
  Writer reply;
  const auto make_room = [&](const Chain& full) {
    if (before.empty()) before = full.generations();
    Generations next = policy(settings_).after_full(full.generations());
    reserve_up_to(full.bytes() + full.growth_for(next));
    return full.relisted(std::move(next));
  };
  const auto commit = [&](const Chain::Addition& addition) {
    reserve_up_to(chain_.bytes());  // A cuckoo table grows with repeated keys.
    if (reply_bytes != 0) {
      ReplyMemory::write(reply, ReplyMemory::ticket_for(batch.idempotency_key, hashes),
                         addition.seen, now());
    }
    if (!is_recorded()) return;
    Writer operations;
    if (addition.relisted || list_unrecorded_) write_list(operations, chain_.generations());
    write_keys(operations, Op::Add, hashes, addition.homes);
    if (reply_bytes != 0) {
      operations.put(Op::Reply);
      operations.put_raw(reply.bytes());
    }
    record(operations);
    list_unrecorded_ = false;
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
  if (reply_bytes != 0) {
    Reader in(reply.bytes());
    replies_.replay(in);
  }
  return addition;
}

Answers LocalFilter::remove(Keys keys) {
  const std::vector<Hash> hashes = hash_keys(keys, seed());
  Answers removed(keys.size());
  write([&] {
    require_removal(settings_.kind);
    pass_time(false);
    const Homes homes = chain_.remove(hashes, [&](const Homes& found) {
      if (!is_recorded()) return;
      Writer operations;
      if (list_unrecorded_) write_list(operations, chain_.generations());
      write_keys(operations, Op::Remove, hashes, found);
      record(operations);
      list_unrecorded_ = false;
    });
    observer_.remove(hashes, homes);
    std::transform(homes.begin(), homes.end(), removed.begin(),
                   [](uint8_t home) { return home != kNoHome; });
  });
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
  std::vector<std::span<char>> ripe;
  std::shared_lock lock(lock_);
  for (size_t place = 0; place < chain_.generations().size(); ++place) {
    ripe.push_back(chain_.table(place).memory_ripe_for_huge_pages());
  }
  lock.unlock();
  std::for_each(ripe.begin(), ripe.end(), move_to_huge_pages);
}

void LocalFilter::merge_with(const LocalFilter& target) {
  if (settings_.kind != Kind::Bloom || target.settings_.kind != Kind::Bloom) {
    throw Error(Fault::Conflict,
                "only filters of kind bloom can be merged; add the keys themselves instead");
  }
  if (seed() != target.seed()) {
    throw Error(Fault::Conflict,
                "the two filters have different seeds, so a key's bits are not the same in both; "
                "add the keys themselves instead");
  }
  settings_ = target.settings_;
  reserve(target.memory_bytes());
  const Chain merged = chain_.merged_with(target.chain_, now());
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
  status.capacity = allocated_capacity(list);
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
