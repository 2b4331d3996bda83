#include "engine/policy.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "filter/sizing.h"

namespace bloomgauge {
namespace {

/// A generation never gets all of the budget that is left, so that another can always follow:
/// an extra one for unlucky keys, or a resize.
constexpr double kGrowShare = 0.5;
constexpr double kRotateShare = 0.98;
constexpr double kFixedShare = 0.95;
/// Retired epochs go when the whole reaches this much of the target, or there are this many.
constexpr double kRetiredUntil = 0.98;
constexpr size_t kMostEpochs = 8;

template <class Value>
auto sum(const Generations& list, Value value) {
  decltype(value(Generation{})) total = 0;
  for (const Generation& generation : list) total += value(generation);
  return total;
}

double fp_sum(const Generations& list) {
  return sum(list, [](const Generation& g) { return g.fp_rate; });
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
  std::erase_if(list, [](const Generation& g) { return g.keys == 0; });
}

uint64_t less(uint64_t from, uint64_t amount) { return from > amount ? from - amount : 0; }

void push(Generations& list, const Generation& generation) {
  if (list.size() == kMostGenerations) {
    throw Error(Fault::NoRoom,
                "the filter has reached the limit of {} generations; start it afresh, larger, with "
                "PUT and ?reset=true",
                kMostGenerations);
  }
  list.push_back(generation);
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
  // A key that was added again is in two epochs. The margin keeps the noise of n out of the gauge.
  const uint64_t repeats = count_epochs(list) > 1 ? less(key_sum(list), n) : 0;
  return allocated_capacity(list) - (repeats > n / 32 ? repeats : 0);
}

/// The part of the target that `epoch` may still spend.
double Policy::allowance(const Generations& list, uint64_t epoch) const {
  const auto is_other = [=](const Generation& g) { return !g.retired && g.epoch != epoch; };
  const double others = sum(list, [&](const Generation& g) { return is_other(g) ? g.fp_rate : 0; });
  const double own =
      sum(list, [=](const Generation& g) { return g.epoch == epoch ? g.fp_rate : 0; });
  const size_t to_come = std::max<size_t>(1, less(epochs_at_once(), count_epochs(list, is_other)));
  return std::min(settings_.fp_rate / static_cast<double>(epochs_at_once()),
                  (settings_.fp_rate - others) / static_cast<double>(to_come)) -
         own;
}

double Policy::first_share(double allowance) const {
  if (settings_.when_full == WhenFull::Grow) return allowance * kGrowShare;
  return allowance * (settings_.when_full == WhenFull::Rotate ? kRotateShare : kFixedShare);
}

Generation Policy::sized(uint64_t id, uint64_t epoch, uint64_t capacity, double share) const {
  if (share < kLowestSizableRate) {
    throw Error(Fault::NoRoom,
                "the bits already set leave no false-positive budget for more keys; raise fp_rate "
                "with PATCH, or start afresh with PUT and ?reset=true");
  }
  Generation generation{.id = id,
                        .epoch = epoch,
                        .shape = shape_for(settings_.kind, capacity, share, !settings_.shared),
                        .capacity = capacity,
                        .fp_limit = settings_.when_full == WhenFull::Saturate ? 1 : share};
  generation.shape.salt = id;
  return generation;
}

void Policy::open_epoch(Generations& list, uint64_t id, uint64_t capacity, Older older) const {
  for (Generation& generation : list) generation.closes_at = std::min(generation.closes_at, now_);
  Millis follows = 0;
  if (!list.empty()) {
    const Generation& newest = list.back();
    follows = keys_in(list, newest.epoch) != 0 ? newest.closes_at : newest.follows;
  }
  drop_empty(list);
  drop_expired(list);
  const auto replaces_oldest = [&](const Generation& g) {
    return g.epoch != list.front().epoch && !g.retired &&
           keys_in(list, g.epoch) >= settings_.capacity;
  };
  while (settings_.when_full == WhenFull::Rotate && older == Older::DropIfReplaced &&
         count_epochs(list) >= epochs_at_once() &&
         std::any_of(list.begin(), list.end(), replaces_oldest)) {
    drop_oldest_epoch(list);
  }
  Generation generation = sized(id, id, capacity, first_share(allowance(list, id)));
  if (settings_.when_full == WhenFull::Saturate) {
    generation.shape = textbook_shape(settings_.kind, capacity, settings_.fp_rate);
    generation.shape.salt = id;
  }
  generation.follows = follows;
  if (settings_.window != 0) generation.closes_at = now_ + (settings_.window + 1) / 2;
  push(list, generation);
}

void Policy::extend_epoch(Generations& list) const {
  const Generation newest = list.back();
  const uint64_t held = keys_in(list, newest.epoch);
  // A quarter of what is left; in a long list less, so that the rest shrinks ever more slowly.
  const double share = allowance(list, newest.epoch) /
                       static_cast<double>(std::max<size_t>(4, less(list.size(), 4)));
  const uint64_t least = settings_.capacity / 16 + 1;
  // Growth goes by the keys really held, so keys chosen to fill a table early cannot inflate it.
  uint64_t capacity = settings_.when_full == WhenFull::Grow
                          ? held + settings_.capacity
                          : std::max(least, less(settings_.capacity, held));
  Generation next = sized(newest.id + 1, newest.epoch, capacity, share);
  while (next.shape.bytes() > spare_bytes_ - spare_bytes_ / 8 && capacity / 2 >= least) {
    capacity /= 2;
    next = sized(next.id, next.epoch, capacity, share);
  }
  next.closes_at = newest.closes_at;
  next.follows = newest.follows;
  push(list, next);
}

Generations Policy::first() const {
  Generations list;
  open_epoch(list, 0, settings_.capacity);
  return list;
}

Limit Policy::room(const Generations& list) const {
  const Generation& newest = list.back();
  Limit limit{.fp_rate = newest.fp_limit};
  if (settings_.when_full != WhenFull::Saturate)
    limit.new_keys = less(newest.capacity, newest.keys);
  if (reuses_room())
    limit.new_keys = std::min(limit.new_keys, less(settings_.capacity, unretired_keys(list)));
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
             keys_in(list, newest.epoch) >= settings_.capacity) {
    open_epoch(list, newest.id + 1, settings_.capacity);
  } else if (settings_.makes_room()) {
    extend_epoch(list);
  } else if (reuses_room() && unretired_keys(list) < settings_.capacity) {
    drop_empty(list);
    push(list,
         sized(newest.id + 1, newest.epoch, settings_.capacity, allowance(list, newest.epoch) / 2));
  } else {
    throw Error(Fault::NoRoom,
                "the batch would take the filter past its capacity of {} keys at {} and when_full "
                "is reject; PATCH a larger capacity or when_full grow",
                settings_.capacity, format_percent(settings_.fp_rate));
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
  drop_expired(list);
  if (list.empty() || (adding && newest.closes_at <= now_)) {
    // A growing filter expects as many keys as the last epoch took, if memory allows.
    const uint64_t recent = settings_.when_full == WhenFull::Grow ? keys_in(list, newest.epoch) : 0;
    Generations roomy = list;
    open_epoch(roomy, newest.id + 1, std::max(settings_.capacity, recent + recent / 8));
    if (roomy.back().shape.bytes() <= spare_bytes_) return roomy;
    open_epoch(list, newest.id + 1, settings_.capacity);
    if (!adding && less(byte_sum(list), bytes_before) > spare_bytes_) {
      // Expiry cannot be refused, so a closed stand-in waits for an add, which can.
      list.clear();
      open_epoch(list, newest.id + 1, 1);
      list.back().closes_at = now_;
      list.back().follows = roomy.back().follows;
    }
  }
  return list;
}

uint64_t Policy::next_table_bytes(Generations list, uint64_t keys) const {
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
  if (settings_.when_full == WhenFull::Grow) {
    throw Error(Fault::Conflict,
                "a filter with when_full grow forgets nothing, so it cannot be rotated; PATCH "
                "when_full to rotate first, or start afresh with PUT and ?reset=true");
  }
  if (is_multiset(settings_.kind)) {
    throw Error(Fault::Conflict,
                "kind {} cannot be rotated: removing a dropped key could erase another; remove "
                "keys, PATCH a larger capacity, or start afresh with PUT and ?reset=true",
                name_of(settings_.kind));
  }
  const uint64_t bytes_before = byte_sum(list);
  for (Generation& generation : list) generation.retired = true;
  open_epoch(list, list.back().id + 1, settings_.capacity);
  while (list.front().retired &&
         (fp_sum(list) > settings_.fp_rate * kRetiredUntil || count_epochs(list) > kMostEpochs ||
          less(byte_sum(list), bytes_before) > spare_bytes_)) {
    drop_oldest_epoch(list);
  }
  return list;
}

Generations Policy::after_change(Generations list, const Settings& before) const {
  const bool same_size =
      settings_.capacity == before.capacity && settings_.fp_rate == before.fp_rate;
  const uint64_t id = list.back().id + 1;
  for (Generation& generation : list) generation.retired = false;
  if (settings_.when_full == WhenFull::Saturate && same_size && key_sum(list) != 0) {
    list.back().fp_limit = 1;
  } else {
    constexpr double kLeastUsefulBudget = 1e-3;
    drop_empty(list);
    if (fp_sum(list) > settings_.fp_rate * (1 - kLeastUsefulBudget)) {
      throw Error(Fault::Conflict,
                  "the bits already set give a false-positive rate of {}, which leaves no budget "
                  "under a target of {}; PATCH a higher fp_rate too, or give up old keys with "
                  "POST .../rotate, or all of them with PUT and ?reset=true",
                  format_percent(combined_fp_rate(list)), format_percent(settings_.fp_rate));
    }
    if (list.empty() || settings_.ages_out()) {
      open_epoch(list, id, settings_.capacity, Older::Keep);
      return list;
    }
    resize(list, id);
  }
  for (Generation& generation : list) {
    if (generation.epoch == list.back().epoch) generation.closes_at = kNever;
  }
  return list;
}

/// Gives a filter that does not age out room for its capacity: in the newest table if that will
/// do, or else in one more.
void Policy::resize(Generations& list, uint64_t id) const {
  const bool grows = settings_.when_full == WhenFull::Grow;
  const uint64_t held = key_sum(list);
  if (!grows && settings_.capacity < held) {
    throw Error(Fault::Conflict,
                "the filter already holds {} keys; give a capacity of at least that, or when_full "
                "grow",
                held);
  }
  Generation& newest = list.back();
  const double spare = allowance(list, newest.epoch);
  const double share = first_share(spare + newest.fp_rate);
  const uint64_t wanted =
      std::max(less(settings_.capacity, held - newest.keys), grows ? newest.capacity : 1);
  if (newest.fp_rate <= share && holds(newest.shape, wanted, share)) {
    newest.capacity = wanted;
    newest.fp_limit = settings_.when_full == WhenFull::Saturate ? 1 : share;
    return;
  }
  const uint64_t rest = less(settings_.capacity, held);
  const uint64_t capacity = grows && settings_.capacity / 2 < held ? held : rest;
  push(list, sized(id, newest.epoch, std::max<uint64_t>(1, capacity), first_share(spare)));
}

}  // namespace bloomgauge
