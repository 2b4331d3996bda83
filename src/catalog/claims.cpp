#include "catalog/claims.h"

#include <algorithm>
#include <bit>

namespace bloomgauge {
namespace {

using News = WaitingRoom::News;

constexpr size_t kClaimsPerStep = 8192;
constexpr uint64_t kLowest56Bits = UINT64_MAX >> 8;

}  // namespace

/// Only a cache refuses late work, so a filter need not remember a claim beyond its lease.
Millis Claims::forgotten_at(const Slot& slot) const {
  return slot.expires_at + (type_ == Type::Cache && slot.state != State::Revoked ? kGrace : 0);
}

/// Its state is None if there is none, or if it is due to be forgotten.
Claims::Slot Claims::slot_of(uint64_t key, Millis now) const {
  const Slot* const slot = slots_.find(key);
  return slot != nullptr && forgotten_at(*slot) > now ? *slot : Slot{.key = key};
}

/// A revocation has a slot of its own, so that it outlasts the claims that others make on the key.
Claims::Slot Claims::revocation_of(uint64_t key, uint64_t claimant, Millis now) const {
  return type_ == Type::Cache ? slot_of(nonzero(key ^ std::rotl(claimant, 32)), now) : Slot();
}

/// The revocation to store when another ends `claim`.
Claims::Slot Claims::revoked(const Slot& claim, Millis grace, Millis now) const {
  const Slot earlier = revocation_of(claim.key, claim.claimant, now);
  return {earlier.key, claim.claimant, std::max(earlier.expires_at, claim.expires_at + grace), 0,
          State::Revoked};
}

/// Calls `visit(index, slot)` for each key in turn.
template <class Visit>
void Claims::look_up(Hashes keys, Millis now, Visit visit) const {
  constexpr size_t kAhead = 8;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i + kAhead < keys.size()) slots_.prefetch(nonzero(keys[i + kAhead].low));
    visit(i, slot_of(nonzero(keys[i].low), now));
  }
}

/// How many claims the table must be made for, or zero if it can take `keys` more as it is. It is
/// kept under half full, since erasing from a fuller one is slow.
size_t Claims::room_for(size_t keys) const {
  const size_t needed = (slots_.size() + keys) * 2;
  return keys == 0 || FlatTable<Slot>::bytes_for(needed) <= slots_.bytes() ? 0
                                                                           : needed + slots_.size();
}

void Claims::require_room_for(size_t keys) const {
  if (const size_t room = room_for(keys))
    memory_.require_spare(FlatTable<Slot>::bytes_for(room), memory_.budget().obtainable());
}

void Claims::make_room(size_t keys) {
  const size_t room = room_for(keys);
  if (room == 0) return;
  memory_.charge(slots_.bytes() + FlatTable<Slot>::bytes_for(room));
  slots_.reserve(room);
  memory_.settle(slots_.bytes());
}

/// There must be room for it. A slot whose state is None erases the claim.
void Claims::set(const Slot& slot) {
  Slot* const old = slots_.find(slot.key);
  if (old != nullptr && old->state == State::Held) --held_;
  if (slot.state == State::Held) ++held_;
  if (slot.state == State::None) {
    if (old != nullptr) slots_.erase(old);
    return;
  }
  (old != nullptr ? *old : slots_.insert(slot)) = slot;
  upkeep_due_at_ = std::min(upkeep_due_at_, slot.expires_at);
}

void Claims::apply(const Slots& changes, News news) {
  for (const Slot& change : changes) set(change);
  if (room_->is_empty()) return;
  std::vector<uint64_t> keys(changes.size());
  std::ranges::transform(changes, keys.begin(), &Slot::key);
  room_->announce(news, keys);
}

void Claims::write(Writer& out, const Slots& slots) {
  if (slots.empty()) return;
  out.put(Op::Claims, static_cast<uint32_t>(slots.size()));
  char* at = out.extend(slots.size() * sizeof(Slot));
  const auto put = [&at](auto... fields) {
    (store(std::exchange(at, at + sizeof fields), fields), ...);
  };
  for (const Slot& slot : slots) {
    put(slot.key, State{slot.state});
    if (slot.state != State::None) put(slot.claimant, slot.expires_at);
  }
  out.truncate(static_cast<size_t>(at - out.bytes().data()));
}

void Claims::record(const Slots& changes, const Effects& effects) {
  if (changes.empty() || effects.records == nullptr) return;
  Writer operations;
  write(operations, changes);
  effects.record(operations);
}

std::vector<Millis> Claims::grant(Hashes keys, std::span<const uint8_t> is_done, uint64_t claimant,
                                  Millis lease, const Effects& effects) {
  const size_t wanted = keys.size() - static_cast<size_t>(std::ranges::count(is_done, 1));
  make_room(wanted);
  std::vector<Millis> busy_for(keys.size());
  Slots granted;
  Slots before;
  granted.reserve(wanted);
  before.reserve(wanted);
  std::vector<uint64_t> shortened;
  const Millis ends_at = effects.now + lease;
  const auto replace = [&](const Slot& old, const Slot& next) {
    before.push_back(old);
    granted.push_back(next);
    set(next);
  };
  const uint64_t held_before = held_;
  size_t newly_held = 0;
  ++batches_;
  look_up(keys, effects.now, [&](size_t i, const Slot& old) {
    if (!is_done.empty() && is_done[i] != 0) return;
    const bool is_held = old.is_held(effects.now);
    if (is_held && (old.claimant != claimant || old.batch == batches_)) {
      busy_for[i] = old.expires_at - effects.now;
      return;
    }
    if (!is_held) ++newly_held;
    if (is_held && ends_at < old.expires_at) shortened.push_back(old.key);
    const Slot claim{old.key, claimant, ends_at, batches_ & kLowest56Bits, State::Held};
    replace(old, claim);
    if (type_ != Type::Cache) return;
    if (old.state != State::None && old.claimant != claimant)
      replace(revocation_of(old.key, old.claimant, effects.now), revoked(old, kGrace, effects.now));
    // The claimant's own revocation must last as long as the new claim could be put.
    const Slot own = revocation_of(old.key, claimant, effects.now);
    if (own.state == State::Revoked) replace(own, revoked(claim, kGrace, effects.now));
  });
  try {
    record(granted, effects);
  } catch (...) {
    for (const Slot& old : before) set(old);
    throw;
  }
  // Those who wait have set their alarms by the old lease.
  if (!shortened.empty()) room_->announce(News::Free, shortened);
  // A new claim that did not raise `held_` replaced one that ran out before upkeep came to it.
  uncounted_expiries_ += newly_held - (held_ - held_before);
  return busy_for;
}

std::vector<uint8_t> Claims::release(Hashes keys, uint64_t claimant, bool drops_work,
                                     const Effects& effects) {
  std::vector<uint8_t> was_held(keys.size());
  Slots changes;
  look_up(keys, effects.now, [&](size_t i, const Slot& slot) {
    const Slot revocation = revocation_of(slot.key, claimant, effects.now);
    if (drops_work && revocation.state == State::Revoked)
      changes.push_back({.key = revocation.key});
    if (!slot.belongs_to(claimant)) return;
    was_held[i] = slot.is_held(effects.now) ? 1 : 0;
    changes.push_back({.key = slot.key});
  });
  record(changes, effects);
  apply(changes, News::Free);
  return was_held;
}

void Claims::complete(Hashes keys, std::optional<uint64_t> claimant, const Effects& effects) {
  if (slots_.size() == 0) return;
  Slots changes;
  changes.reserve(std::min(keys.size(), slots_.size()));
  look_up(keys, effects.now, [&](size_t /*index*/, const Slot& slot) {
    if (slot.state == State::None) return;
    changes.push_back({.key = slot.key});  // This makes the room for any revocation.
    if (type_ == Type::Cache && slot.claimant != claimant)
      changes.push_back(revoked(slot, kGraceAfterPut, effects.now));
  });
  apply(changes, News::Done);
  try {
    record(changes, effects);
  } catch (const Error&) {
    // The work itself is recorded. After a crash these claims come back, but on keys that are done.
    return;
  }
}

void Claims::revoke(Hashes keys, const Effects& effects) {
  if (slots_.size() == 0) return;
  Slots changes;
  look_up(keys, effects.now, [&](size_t /*index*/, const Slot& slot) {
    if (slot.state == State::None) return;
    changes.push_back({.key = slot.key});  // This makes the room for the revocation.
    changes.push_back(revoked(slot, kGrace, effects.now));
  });
  record(changes, effects);
  apply(changes, News::Free);
}

std::optional<Claims::Loss> Claims::find_lost(Hashes keys, uint64_t claimant,
                                              const Effects& effects) {
  std::optional<Loss> loss;
  Slots changes;
  look_up(keys, effects.now, [&](size_t i, const Slot& slot) {
    const Slot revocation = revocation_of(slot.key, claimant, effects.now);
    const bool is_revoked = revocation.state == State::Revoked;
    if (slot.belongs_to(claimant) && !is_revoked) return;
    if (!loss) loss = Loss{i};
    loss->is_revoked = loss->is_revoked || is_revoked;
    if (is_revoked) changes.push_back({.key = revocation.key});
    if (slot.belongs_to(claimant)) changes.push_back({.key = slot.key});
  });
  record(changes, effects);
  apply(changes, News::Free);
  return loss;
}

std::unique_ptr<WaitingRoom::Seat> Claims::seat(Hashes keys, std::span<const Millis> busy_for,
                                                std::shared_ptr<Signal> signal) const {
  std::vector<uint64_t> awaited;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (busy_for[i] != 0) awaited.push_back(nonzero(keys[i].low));
  }
  return std::make_unique<WaitingRoom::Seat>(room_, awaited, std::move(signal));
}

bool Claims::upkeep(const Effects& effects) {
  effects.events.add(Event::LeaseExpired, std::exchange(uncounted_expiries_, 0));
  if (upkeep_cursor_ == 0) {
    shrink_if_sparse();
    if (effects.now < upkeep_due_at_) return false;
    upkeep_due_at_ = kNever;
  }
  Slots forgotten;
  upkeep_cursor_ = slots_.walk(upkeep_cursor_, kClaimsPerStep, [&](Slot& slot) {
    if (slot.state == State::Held && slot.expires_at <= effects.now) {
      slot.state = State::Lapsed;
      --held_;
      effects.events.add(Event::LeaseExpired, 1);
    }
    const Millis due = slot.state == State::Held ? slot.expires_at : forgotten_at(slot);
    if (due <= effects.now) return forgotten.push_back({.key = slot.key});
    upkeep_due_at_ = std::min(upkeep_due_at_, due);
  });
  for (const Slot& slot : forgotten) set(slot);
  if (upkeep_cursor_ == FlatTable<Slot>::kEnd) upkeep_cursor_ = 0;
  return upkeep_cursor_ != 0;
}

void Claims::shrink_if_sparse() {
  if (slots_.bytes() <= 12 * FlatTable<Slot>::bytes_for(slots_.size())) return;
  slots_.resize_for(3 * slots_.size());
  memory_.settle(slots_.bytes());
}

std::optional<uint64_t> Claims::save(uint64_t cursor, Writer& out) const {
  Slots piece;
  cursor = slots_.walk(cursor, kClaimsPerStep, [&](const Slot& slot) { piece.push_back(slot); });
  write(out, piece);
  return cursor != FlatTable<Slot>::kEnd ? std::optional(cursor) : std::nullopt;
}

void Claims::replay(Reader& in) {
  for (uint32_t left = in.get_count(sizeof(uint64_t) + sizeof(State)); left > 0; --left) {
    Slot slot{.key = in.get<uint64_t>(), .state = in.get<State>()};
    if (slot.state != State::None) {
      in.into(slot.claimant, slot.expires_at);
      make_room(1);
    }
    expect_stored(slot.key != 0 && slot.state <= State::Revoked && slot.expires_at >= 0 &&
                      slot.expires_at < kNever / 2,
                  "an impossible claim");
    set(slot);
  }
}

void Claims::inherit(const Claims& predecessor, const Effects& effects) {
  make_room(predecessor.slots_.size());
  for (uint64_t cursor = 0; cursor != FlatTable<Slot>::kEnd;) {
    Slots piece;
    cursor = predecessor.slots_.walk(cursor, kClaimsPerStep, [&](Slot slot) {
      slot.batch = 0;
      piece.push_back(slot);
    });
    record(piece, effects);
    for (const Slot& slot : piece) set(slot);
  }
}

}  // namespace bloomgauge
