#include "filter/policy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "base/units.h"
#include "table/sizing.h"

namespace bloomgauge {
namespace {

/// A generation never gets all of the budget that is left, so that another can always follow:
/// an extra one for unlucky keys, or a resize.
constexpr double kGrowShare = 0.5;
constexpr double kRotateShare = 0.98;
constexpr double kFixedShare = 0.95;
/// A growing filter spends little of its target on small tables, where a lower rate costs few
/// bytes. That leaves most of it for the large tables that follow if the capacity was far too low.
constexpr size_t kSmallTableParts = 32;
constexpr size_t kLargeTableParts = 6;
constexpr uint64_t kSmallFirstTable = 1000;
/// A blocked first table for n keys spends a little under its share on average, as a classic one
/// does. Chance can add to that, by up to kUnevenness over the root of n.
constexpr double kMeanOfShare = 0.94;
constexpr double kUnevenness = 25;
/// Retired epochs are dropped when the filter's rate reaches this share of the target, or when
/// there are more than this many epochs.
constexpr double kRetiredUntil = 0.98;
constexpr size_t kMostEpochs = 8;

template <class Value>
auto sum(const Generations& list, Value value) {
  decltype(value(Generation{})) total = 0;
  for (const Generation& generation : list) total += value(generation);
  return total;
}

uint64_t key_sum(const Generations& list) {
  return sum(list, [](const Generation& g) { return g.keys; });
}

uint64_t unretired_keys(const Generations& list) {
  return sum(list, [](const Generation& g) { return g.retired ? 0 : g.keys; });
}

uint64_t byte_sum(const Generations& list) {
  return sum(list, [](const Generation& g) { return g.shape.bytes(); });
}

uint64_t keys_in(const Generations& list, uint64_t epoch) {
  return sum(list, [=](const Generation& g) { return g.epoch == epoch ? g.keys : 0; });
}

double fp_in(const Generations& list, uint64_t epoch) {
  return sum(list, [=](const Generation& g) { return g.epoch == epoch ? g.fp_rate : 0; });
}

template <class Counts>
size_t count_epochs(const Generations& list, Counts counts) {
  size_t epochs = 0;
  for (size_t i = 0; i < list.size(); ++i) {
    if (counts(list[i]) && (i == 0 || list[i].epoch != list[i - 1].epoch)) ++epochs;
  }
  return epochs;
}

size_t count_epochs(const Generations& list) {
  return count_epochs(list, [](const Generation&) { return true; });
}

void drop_oldest_epoch(Generations& list) {
  std::erase_if(list,
                [epoch = list.front().epoch](const Generation& g) { return g.epoch == epoch; });
}

void drop_empty(Generations& list) {
  // Nothing is forgotten with an empty epoch, so the next one reaches back as far as it did.
  for (size_t i = 1; i < list.size(); ++i) {
    if (list[i].epoch == list[i - 1].epoch || keys_in(list, list[i - 1].epoch) == 0)
      list[i].follows = std::min(list[i].follows, list[i - 1].follows);
  }
  std::erase_if(list, [](const Generation& g) { return g.keys == 0; });
}

uint64_t less(uint64_t from, uint64_t amount) { return from > amount ? from - amount : 0; }

/// The keys that a growing filter's next table is for. Each step doubles what it holds. A small
/// filter takes several steps at once, because a lookup visits every table.
uint64_t next_capacity(uint64_t held, uint64_t first_capacity) {
  constexpr uint64_t kShortestLeap = 32768;
  uint64_t total = 2 * held + first_capacity;
  while (total - held < std::min(5 * held, kShortestLeap)) total = 2 * total + first_capacity;
  return total - held;
}

/// Once a filter has outgrown its capacity a hundredfold, far more keys are likely to follow.
bool is_small_table(uint64_t keys, uint64_t first_capacity) {
  return keys < (keys > 100 * first_capacity ? 1'000'000 : 10'000);
}

void require_place(const Generations& list, size_t most) {
  if (list.size() >= most) {
    throw Error(Fault::NoRoom,
                "the filter has reached the limit of {} generations; make it larger from its "
                "source with POST .../rebuild, or afresh with PUT and ?reset=true",
                most);
  }
}

void push(Generations& list, const Generation& generation) {
  require_place(list, kMostGenerations);
  list.push_back(generation);
}

/// A target that leaves room beyond the `spent` rate, if there is one, rounded for people to read.
std::optional<std::string> target_above(double spent) {
  if (spent > 0.98) return std::nullopt;
  return fmt::format("{:.3g}", spent + std::min(spent, 1 - spent) / 2);
}

/// Refuses `next` for a list that has spent its target, naming only the ways out that will work.
[[noreturn]] void refuse_spent(const Generations& list, const Settings& before,
                               const Settings& next) {
  std::string ways =
      "stream its keys from their source to POST .../rebuild with these settings, or ";
  if (const auto target = target_above(fp_sum(list))) {
    const bool too_small = !next.makes_room() && next.capacity < key_sum(list);
    ways += fmt::format("PATCH with fp_rate {}{} instead, or ", *target,
                        too_small ? " and when_full grow" : "");
  }
  // A rotate keeps whatever fits the present target, and that could still be in the way.
  if (before.when_full != WhenFull::Grow && !is_multiset(before.kind) &&
      fp_in(list, list.back().epoch) > before.fp_rate * kRetiredUntil) {
    ways += "first forget its keys with POST .../rotate, or ";
  }
  throw Error(Fault::Conflict,
              "the bits already set give a false-positive rate of {}, which leaves no budget "
              "under a target of {}; {}start afresh with PUT and ?reset=true",
              format_percent(combined_fp_rate(list)), format_percent(next.fp_rate), ways);
}

}  // namespace

void Generation::write(Writer& out) const {
  shape.write(out);
  out.put(id, epoch, capacity, fp_limit, closes_at, follows, retired, keys);
}

Generation Generation::read(Reader& in) {
  Generation g{.shape = Shape::read(in)};
  in.into(g.id, g.epoch, g.capacity, g.fp_limit, g.closes_at, g.follows, g.retired, g.keys);
  expect_stored(g.epoch <= g.id && std::max({g.id, g.capacity, g.keys}) < kMostKeys &&
                    g.capacity >= 1 && g.fp_limit > 0 && g.fp_limit <= 1 &&
                    std::min(g.closes_at, g.follows) >= 0,
                "an impossible generation");
  return g;
}

bool lists(const Generations& list, uint64_t id) {
  return std::any_of(list.begin(), list.end(), [id](const Generation& g) { return g.id == id; });
}

std::optional<Millis> retention(const Settings& settings, Millis follows, Millis now) {
  const Millis unforgotten = std::max<Millis>(0, now - follows);
  if (settings.window != 0) return std::min(settings.window, unforgotten);
  return follows != 0 ? std::optional(unforgotten) : std::nullopt;
}

double combined_fp_rate(const Generations& generations) {
  double rate = 0;
  for (const Generation& generation : generations) rate += (1 - rate) * generation.fp_rate;
  return rate;
}

double fp_sum(const Generations& list) {
  return sum(list, [](const Generation& g) { return g.fp_rate; });
}

std::optional<double> broken_target(const Generations& list) {
  std::optional<double> tightest;
  for (const Generation& g : list) {
    if (g.broken_target != 0) tightest = std::min(tightest.value_or(1), g.broken_target);
  }
  return tightest;
}

Generations with_broken_targets(Generations list, Reader& in) {
  for (Generation& g : list) {
    in.into(g.broken_target);
    expect_stored(g.broken_target >= 0 && g.broken_target < 1, "an impossible target");
  }
  return list;
}

uint64_t allocated_capacity(const Generations& generations) {
  return key_sum(generations) - generations.back().keys + generations.back().capacity;
}

size_t Policy::epochs_at_once() const {
  // An epoch takes keys for half a window and is kept for a whole one after that. Under rotation
  // alone, a full epoch stands behind the one that is filling.
  if (settings_.window != 0) return 3;
  return settings_.when_full == WhenFull::Rotate ? 2 : 1;
}

/// Whether removals make room under a fixed capacity. After a resize they may free it in a table
/// that takes no more keys, and then a further table stands in for it.
bool Policy::reuses_room() const {
  return settings_.when_full == WhenFull::Reject && can_remove(settings_.kind) &&
         settings_.window == 0;
}

uint64_t Policy::capacity(const Generations& list, uint64_t n) const {
  if (reuses_room() && !list.front().retired) return settings_.capacity;
  // A sharded table was not sized for the keys that it holds, if they overfilled it.
  if (settings_.when_full == WhenFull::Saturate && is_sharded(list.front()) &&
      !list.front().retired)
    return settings_.capacity;
  // A key that was added again is in two epochs. The margin keeps the noise of n out of the gauge.
  const uint64_t repeats = count_epochs(list) > 1 ? less(key_sum(list), n) : 0;
  const uint64_t allocated = allocated_capacity(list) - (repeats > n / 32 ? repeats : 0);
  // Its newest table alone holds the capacity, whatever is removed from the others.
  return settings_.when_full == WhenFull::Saturate ? std::max(allocated, settings_.capacity)
                                                   : allocated;
}

/// The part of the target that `epoch` may still spend.
double Policy::allowance(const Generations& list, uint64_t epoch) const {
  const auto is_other = [=](const Generation& g) { return !g.retired && g.epoch != epoch; };
  const double others = sum(list, [&](const Generation& g) { return is_other(g) ? g.fp_rate : 0; });
  const size_t to_come = std::max<size_t>(1, less(epochs_at_once(), count_epochs(list, is_other)));
  return std::min(settings_.fp_rate / static_cast<double>(epochs_at_once()),
                  (settings_.fp_rate - others) / static_cast<double>(to_come)) -
         fp_in(list, epoch);
}

double Policy::first_share(double allowance) const {
  if (settings_.when_full == WhenFull::Grow) return allowance * kGrowShare;
  return allowance * (settings_.when_full == WhenFull::Rotate ? kRotateShare : kFixedShare);
}

/// A later table gets one of `parts` of the allowance that is left. In a long list it gets less, so
/// that the allowance shrinks ever more slowly.
double Policy::later_share(const Generations& list, uint64_t epoch, size_t parts) const {
  return allowance(list, epoch) /
         static_cast<double>(std::max<size_t>(parts, less(list.size(), 8)));
}

/// Whether enough of the target is left after `spent` to size a useful table.
bool Policy::has_budget(double spent) const {
  constexpr double kLeastUsefulBudget = 1e-5;
  return spent <= settings_.fp_rate * (1 - kLeastUsefulBudget);
}

Generation Policy::sized(uint64_t id, uint64_t epoch, uint64_t capacity, double share) const {
  if (share < kLowestSizableRate) {
    throw Error(Fault::NoRoom,
                "the bits already set leave no false-positive budget for more keys; raise fp_rate "
                "with PATCH, stream its keys from their source to POST .../rebuild, or start "
                "afresh with PUT and ?reset=true");
  }
  const bool may_stop_early =
      settings_.when_full == WhenFull::Grow && (id != epoch || capacity < kSmallFirstTable);
  const Fit fit = may_stop_early ? Fit::Likely : Fit::Certain;
  Generation generation{.id = id,
                        .epoch = epoch,
                        .shape = shape_for(settings_.kind, is_exact() ? 1 : capacity, share, fit),
                        .capacity = capacity,
                        .fp_limit = settings_.when_full == WhenFull::Saturate ? 1 : share};
  generation.shape.salt = id;
  return generation;
}

/// The first table of an epoch that can grow.
Generation Policy::first_growing(uint64_t id, uint64_t capacity, double allowance) const {
  if (capacity < kSmallFirstTable) return sized(id, id, capacity, allowance / kSmallTableParts);
  Generation first = sized(id, id, capacity, first_share(allowance));
  if (first.shape.layout != Layout::Classic) return first;
  // Blocks are several times faster, but a few of them fill unevenly. Their margin for that comes
  // out of the allowance, so that they need little more memory, and on average spend no more.
  const double limit = first.fp_limit * kMeanOfShare * (1 + kUnevenness / std::sqrt(capacity));
  Shape blocked = shape_for(settings_.kind, capacity, limit, Fit::Likely);
  blocked.salt = id;
  if (blocked.layout == Layout::Blocked &&
      static_cast<double>(blocked.cells) <=
          static_cast<double>(first.shape.cells) * kMostBlockOverhead) {
    first.shape = blocked;
    first.fp_limit = limit;
  }
  return first;
}

/// A further table in the epoch of `newest`.
Generation Policy::sized_after(const Generation& newest, uint64_t capacity, double share) const {
  Generation next = sized(newest.id + 1, newest.epoch, capacity, share);
  next.closes_at = newest.closes_at;
  next.follows = newest.follows;
  return next;
}

Policy::Succession Policy::succession(const Generations& list) const {
  const Generation& newest = list.back();
  return {newest.id + 1,
          keys_in(list, newest.epoch) != 0 ? std::min(newest.closes_at, now_) : newest.follows};
}

/// How long an epoch of a window takes keys, which is also how late a key may be forgotten. Exact
/// tables do not share a false-positive target, so there can be many more of them.
Millis Policy::epoch_length() const {
  const Millis half = (settings_.window + 1) / 2;
  return is_exact() ? std::max(settings_.window / 20, std::min(half, kSecond)) : half;
}

/// Whether rotation has no more need of the oldest epoch.
bool Policy::may_drop_oldest(const Generations& list) const {
  if (is_exact() && settings_.window != 0 && !list.empty() && !list.front().retired &&
      count_epochs(list) < kMostGenerations / 2) {
    return key_sum(list) - keys_in(list, list.front().epoch) >=
           epochs_at_once() * settings_.capacity;
  }
  const auto replaces_oldest = [&](const Generation& g) {
    // A sharded epoch may lack the latest keys of some shards, however many it has of others.
    return g.epoch != list.front().epoch && !g.retired && !is_sharded(g) &&
           keys_in(list, g.epoch) >= settings_.capacity;
  };
  return count_epochs(list) >= epochs_at_once() &&
         std::any_of(list.begin(), list.end(), replaces_oldest);
}

void Policy::open_epoch(Generations& list, Succession next, uint64_t capacity, Older older) const {
  const uint64_t id = next.id;
  for (Generation& generation : list) generation.closes_at = std::min(generation.closes_at, now_);
  drop_empty(list);
  drop_expired(list);
  while (settings_.when_full == WhenFull::Rotate && older == Older::DropIfReplaced &&
         may_drop_oldest(list)) {
    drop_oldest_epoch(list);
  }
  const double left = allowance(list, id);
  Generation generation = settings_.when_full == WhenFull::Grow
                              ? first_growing(id, capacity, left)
                              : sized(id, id, capacity, first_share(left));
  if (settings_.when_full == WhenFull::Saturate) {
    generation.shape = textbook_shape(settings_.kind, capacity, settings_.fp_rate);
    generation.shape.salt = id;
  }
  generation.follows = next.follows;
  if (settings_.window != 0) generation.closes_at = now_ + epoch_length();
  push(list, generation);
}

void Policy::extend_epoch(Generations& list) const {
  const Generation newest = list.back();
  const uint64_t held = keys_in(list, newest.epoch);
  if (settings_.when_full != WhenFull::Grow) {
    const uint64_t rest = std::max(settings_.capacity / 16 + 1, less(settings_.capacity, held));
    return push(list, sized_after(newest, rest, later_share(list, newest.epoch)));
  }
  // Growth goes by the keys really held, so keys chosen to fill a table early cannot inflate it.
  const uint64_t wanted = next_capacity(held, settings_.capacity);
  const double share =
      later_share(list, newest.epoch,
                  is_small_table(wanted, settings_.capacity) ? kSmallTableParts : kLargeTableParts);
  // Every table costs a place in the list and a share of the target for good, so short memory
  // shrinks one to a quarter at most. If that does not fit either, the budget refuses it.
  Generation next;
  for (const uint64_t divisor : {1U, 2U, 4U}) {
    next = sized_after(newest, (wanted + divisor - 1) / divisor, share);
    if (next.shape.bytes() <= spare_bytes_ - spare_bytes_ / 8) break;
  }
  push(list, next);
}

Generations Policy::first() const {
  Generations list;
  open_epoch(list, {}, settings_.capacity);
  return list;
}

Limit Policy::room(const Generations& list) const {
  const Generation& newest = list.back();
  Limit limit{.fp_rate = newest.fp_limit};
  if (is_exact() && settings_.when_full == WhenFull::Grow) return limit;
  if (settings_.when_full != WhenFull::Saturate)
    limit.new_keys = less(newest.capacity, newest.keys);
  if (reuses_room())
    limit.new_keys = std::min(limit.new_keys, less(settings_.capacity, unretired_keys(list)));
  if (is_exact() && settings_.window != 0 && settings_.when_full == WhenFull::Reject) {
    // As for the other kinds, half a window may take the capacities of two epochs at most.
    const uint64_t recent = sum(list, [&](const Generation& g) {
      return !g.retired && g.closes_at > newest.closes_at - settings_.window / 2 ? g.keys : 0;
    });
    limit.new_keys = std::min(limit.new_keys, less(2 * settings_.capacity, recent));
  }
  if (list.front().retired) {
    const double others = fp_sum(list) - newest.fp_rate;
    limit.fp_rate = std::min(limit.fp_rate, settings_.fp_rate * kRetiredUntil - others);
  }
  return limit;
}

Generations Policy::after_full(Generations list) const {
  const Generation newest = list.back();
  const Limit limit = room(list);
  if (limit.new_keys != 0 && limit.fp_rate < newest.fp_limit) {
    drop_oldest_epoch(list);
  } else if (settings_.when_full == WhenFull::Rotate &&
             (keys_in(list, newest.epoch) >= settings_.capacity ||
              later_share(list, newest.epoch) < kLowestSizableRate)) {  // As after a merge.
    open_epoch(list, succession(list), settings_.capacity);
  } else if (settings_.makes_room()) {
    extend_epoch(list);
  } else if (reuses_room() && unretired_keys(list) < settings_.capacity) {
    drop_empty(list);
    push(list, sized_after(newest, settings_.capacity, allowance(list, newest.epoch) / 2));
  } else {
    throw AtCapacity(
        {Fault::NoRoom,
         "the batch would take the filter past its capacity of {} keys{} and when_full "
         "is reject; PATCH a larger capacity or when_full grow",
         settings_.capacity, is_exact() ? "" : " at " + format_percent(settings_.fp_rate)});
  }
  return list;
}

Millis Policy::next_expiry(const Generations& list) const {
  const Millis closed = list.front().closes_at;
  return settings_.window == 0 || closed > kNever - settings_.window ? kNever
                                                                     : closed + settings_.window;
}

void Policy::drop_expired(Generations& list) const {
  while (!list.empty() && next_expiry(list) <= now_) drop_oldest_epoch(list);
}

bool Policy::is_due(const Generations& list, bool adding) const {
  return next_expiry(list) <= now_ ||
         (adding && settings_.window != 0 && list.back().closes_at <= now_);
}

Generations Policy::after_time(Generations list, bool adding) const {
  const Generation newest = list.back();
  const uint64_t bytes_before = byte_sum(list);
  Succession next = succession(list);
  drop_expired(list);
  if (list.empty()) next.follows = newest.closes_at;
  if (list.empty() || (adding && newest.closes_at <= now_)) {
    // A growing filter expects as many keys as the last epoch took, if memory allows.
    const uint64_t recent = settings_.when_full == WhenFull::Grow ? keys_in(list, newest.epoch) : 0;
    Generations roomy = list;
    open_epoch(roomy, next, std::max(settings_.capacity, recent + recent / 8));
    if (roomy.back().shape.bytes() <= spare_bytes_) return roomy;
    open_epoch(list, next, settings_.capacity);
    if (!adding && less(byte_sum(list), bytes_before) > spare_bytes_) {
      // Expiry cannot be refused for lack of memory, so it leaves a tiny table that is already
      // closed. The next add, which can be refused, opens a real one.
      list.clear();
      open_epoch(list, next, 1);
      list.back().closes_at = now_;
    }
  }
  return list;
}

uint64_t Policy::next_table_bytes(Generations list, uint64_t keys) const {
  if (is_exact()) return 0;
  const uint64_t newest_id = list.back().id;
  if (is_due(list, true)) {
    list = after_time(std::move(list), true);
  } else if (settings_.makes_room() && room(list).new_keys < keys) {
    list.back().keys = list.back().capacity;
    list.back().fp_rate = list.back().fp_limit;
    list = after_full(std::move(list));
  }
  return list.back().id != newest_id ? list.back().shape.bytes() * 17 / 16 : 0;
}

Generations Policy::after_manual_rotate(Generations list) const {
  if (is_multiset(settings_.kind)) {
    throw Error(Fault::Conflict,
                "kind {} cannot be rotated: removing a dropped key could erase another; remove "
                "keys, or start afresh with PUT and ?reset=true",
                name_of(settings_.kind));
  }
  if (settings_.when_full == WhenFull::Grow) {
    throw Error(Fault::Conflict,
                "a filter with when_full grow forgets nothing, so it cannot be rotated; PATCH "
                "when_full to rotate first, or start afresh with PUT and ?reset=true");
  }
  const uint64_t bytes_before = byte_sum(list);
  for (Generation& generation : list) generation.retired = true;
  open_epoch(list, succession(list), settings_.capacity);
  while (list.front().retired &&
         (fp_sum(list) > settings_.fp_rate * kRetiredUntil || count_epochs(list) > kMostEpochs ||
          broken_target(list) || less(byte_sum(list), bytes_before) > spare_bytes_)) {
    drop_oldest_epoch(list);
  }
  return list;
}

/// Keeps a looser target or a longer window from hiding what happened under the one before.
void Policy::carry_promises(Generations& list, const Settings& before) const {
  const bool hides_excess =
      settings_.fp_rate > before.fp_rate && combined_fp_rate(list) > before.fp_rate;
  const bool hides_expiry =
      before.window != 0 && settings_.window > before.window && list.front().follows != 0;
  for (Generation& generation : list) {
    if (settings_.fp_rate <= generation.broken_target) generation.broken_target = 0;
    if (hides_excess && generation.broken_target == 0) generation.broken_target = before.fp_rate;
    if (hides_expiry) generation.follows = std::max(generation.follows, now_ - before.window);
  }
}

Generations Policy::after_change(Generations list, const Settings& before) const {
  const bool same_size =
      settings_.capacity == before.capacity && settings_.fp_rate == before.fp_rate;
  carry_promises(list, before);
  const Succession next = succession(list);
  for (Generation& generation : list) generation.retired = false;
  if (settings_.when_full == WhenFull::Saturate && same_size && list.size() == 1 &&
      list.back().keys != 0 && list.back().capacity >= settings_.capacity) {
    list.back().fp_limit = 1;
  } else {
    drop_empty(list);
    if (!has_budget(fp_sum(list))) refuse_spent(list, before, settings_);
    if (list.empty() || settings_.ages_out()) {
      require_place(list, kMostGenerationsOnRequest);
      open_epoch(list, next, settings_.capacity, Older::Keep);
      return list;
    }
    resize(list, next.id, same_size);
  }
  for (Generation& generation : list) {
    if (generation.epoch == list.back().epoch) generation.closes_at = kNever;
  }
  return list;
}

Generations Policy::after_merge(Generations list) const {
  if (list.size() >= kMostGenerationsOnRequest) {
    throw Error(Fault::Conflict,
                "merged, the filter would reach the limit of {} generations; add the keys "
                "themselves instead",
                kMostGenerationsOnRequest);
  }
  const double spent = fp_sum(list);
  const uint64_t keys = key_sum(list);
  const bool overfull = settings_.when_full == WhenFull::Reject && keys > settings_.capacity;
  if (overfull || !has_budget(spent)) {
    std::string way = "add the keys themselves instead";
    if (const auto target = target_above(std::max(spent, settings_.fp_rate / 2))) {
      std::vector<std::string> changes;
      if (!has_budget(spent)) changes.push_back("fp_rate " + *target);
      if (!settings_.makes_room() && keys > settings_.capacity)
        changes.push_back(fmt::format("capacity {}", keys * 2));
      way = fmt::format("PATCH {} first, or {}", fmt::join(changes, " and "), way);
    }
    throw Error(Fault::Conflict,
                "merged, the filter's tables would hold {} keys at a false-positive rate of {}, "
                "against a capacity of {} and a target of {}; {}",
                keys, format_percent(combined_fp_rate(list)), settings_.capacity,
                format_percent(settings_.fp_rate), way);
  }
  if (settings_.when_full == WhenFull::Reject) return after_change(std::move(list), settings_);
  if (settings_.makes_room()) {
    // No table is opened until an add needs one: the newest only stops sooner.
    Generation& newest = list.back();
    newest.fp_limit = std::min(newest.fp_limit, newest.fp_rate + (settings_.fp_rate - spent) / 2);
  }
  return list;
}

Generations Policy::after_sharded(Generations list) const {
  if (list.empty()) return first();
  const auto live =
      std::find_if(list.begin(), list.end(), [](const Generation& g) { return !g.retired; });
  Generations kept(live, list.end());
  // These keys cannot be refused, so the next table is sized as if the settings allowed for them.
  Settings lenient = settings_;
  if (!has_budget(fp_sum(kept))) lenient.fp_rate += fp_sum(kept);
  const Policy policy(lenient, now_, spare_bytes_);
  if (kept.empty() || settings_.ages_out()) {
    policy.open_epoch(list, succession(list), settings_.capacity, Older::Keep);
    return list;
  }
  if (settings_.when_full == WhenFull::Reject)
    lenient.capacity = std::max(lenient.capacity, key_sum(kept));
  policy.resize(kept, succession(list).id, true);
  list.push_back(kept.back());
  return list;
}

/// Gives a filter that does not age out room for its capacity: in the newest table if that will
/// do, or else in one more, numbered `id`.
void Policy::resize(Generations& list, uint64_t id, bool same_size) const {
  const bool grows = settings_.when_full == WhenFull::Grow;
  const bool saturates = settings_.when_full == WhenFull::Saturate;
  const uint64_t held = key_sum(list);
  if (!grows && !(saturates && same_size) && settings_.capacity < held) {
    throw Error(Fault::Conflict,
                "the filter already holds {} keys; give a capacity of at least that, or when_full "
                "grow",
                held);
  }
  // Under saturate no table follows the newest, however many keys come or leave the others. Sized
  // for only the rest of the capacity, it would be swamped by a small overload.
  const auto sized_for = [&](uint64_t keys) {
    return saturates ? std::max(keys, settings_.capacity) : keys;
  };
  Generation& newest = list.back();
  const double spare = allowance(list, newest.epoch);
  const double share = first_share(spare + newest.fp_rate);
  const uint64_t wanted = std::max(less(settings_.capacity, held - newest.keys),
                                   grows || (saturates && same_size) ? newest.capacity : 1);
  if (is_exact() || (newest.fp_rate <= share && holds(newest.shape, sized_for(wanted), share))) {
    newest.capacity = wanted;
    newest.fp_limit = saturates ? 1 : share;
    return;
  }
  const uint64_t rest = less(settings_.capacity, held);
  const uint64_t capacity =
      std::max<uint64_t>(1, grows && settings_.capacity / 2 < held ? held : rest);
  // Taking most of what is left each time would leave nothing for a third resize.
  const bool barely_used = list.size() == 1 && spare > settings_.fp_rate / 2;
  Generation next = sized(id, newest.epoch, sized_for(capacity),
                          barely_used ? first_share(spare) : later_share(list, newest.epoch));
  next.capacity = capacity;
  next.follows = newest.follows;
  require_place(list, kMostGenerationsOnRequest);
  push(list, next);
}

}  // namespace bloomgauge
