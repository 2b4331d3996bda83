// How a LocalFilter's list of generations begins and changes, other than in the middle of an add.

#include <algorithm>

#include "base/finally.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/local_filter.h"

namespace bloomgauge {

Policy LocalFilter::policy(const Settings& settings, bool refusable) const {
  const uint64_t evictable = refusable ? environment_.memory.evictable() : 0;
  return {settings, now(), environment_.memory.available() + spare_.bytes() + evictable};
}

void LocalFilter::settle_memory() { settle(chain_.bytes() + observer_.bytes() + replies_.bytes()); }

Pages LocalFilter::spare_for(const Chain& chain, const Generations& next) {
  return chain.find_table(next.back().id) == nullptr ? spare_.take() : Pages();
}

Chain LocalFilter::relisted(const Chain& chain, Generations next) {
  Pages spare = spare_for(chain, next);
  reserve(chain.growth_for(next));
  return chain.relisted(std::move(next), std::move(spare));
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
  const Policy rules = policy(settings_, adding);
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

std::optional<uint64_t> LocalFilter::release(Sacrifice /*sacrifice*/, uint64_t /*wanted*/) {
  if (spare_.bytes() == 0) return std::nullopt;
  return spare_.take().size();
}

/// Holds spare memory while adds come at a pace that will soon call for another table.
void LocalFilter::prepare_next_table() {
  std::shared_lock reading(lock_);
  const Generation& newest = chain_.generations().back();
  const Generation before = std::exchange(newest_at_upkeep_, newest);
  const uint64_t last_second =
      newest.keys - (newest.id == before.id ? std::min(newest.keys, before.keys) : 0);
  const Policy soon(settings_, now() + SpareMemory::kAhead);
  const uint64_t bytes = last_second == 0
                             ? 0
                             : soon.next_table_bytes(chain_.generations(),
                                                     last_second * (SpareMemory::kAhead / kSecond));
  if (bytes == 0 && spare_.bytes() == 0) return;
  reading.unlock();
  Pages unwanted;
  const std::lock_guard lock(lock_);
  unwanted = spare_.want(bytes, now());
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
  const Chain merged = chain_.merged_with(target.chain_, settings_.fp_rate);
  observer_.merge(target.observer_);
  chain_ = relisted(merged, policy(settings_).after_merge(merged.generations()));
  replies_ = target.replies_;
  Writer tallies;
  target.write_tallies(tallies);
  Reader in(tallies.bytes());
  read_tallies(in);
  follow_list();
}

}  // namespace bloomgauge
