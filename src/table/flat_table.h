#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

#include "base/cpu.h"
#include "base/hash.h"
#include "base/pages.h"

namespace bloomgauge {

/// Zero marks an empty slot, so a key that may be zero passes through here.
template <class Key>
constexpr Key nonzero(Key key) {
  return key == 0 ? 1 : key;
}

/// A linear-probing table of plain structs that have an integer `key`. Unlike the libraries' maps
/// it can prefetch, takes any size, and can be walked in steps while it changes.
template <class Slot>
class FlatTable {
 public:
  static constexpr uint64_t kEnd = std::numeric_limits<uint64_t>::max();

  /// The memory that holds `count` slots without growing.
  static constexpr uint64_t bytes_for(uint64_t count) {
    return (count + count / 4 + 1) * sizeof(Slot);
  }
  static constexpr uint64_t count_within(uint64_t bytes) {
    return (bytes / sizeof(Slot) - 1) * 4 / 5;
  }

  FlatTable() = default;
  explicit FlatTable(Pages pages) : pages_(std::move(pages)) {}

  size_t size() const { return size_; }
  size_t bytes() const { return pages_.size(); }
  const Pages& pages() const { return pages_; }
  bool full() const { return bytes_for(size_ + 1) > bytes(); }
  /// Every slot, the empty ones too.
  std::span<Slot> slots() const { return {pages_.data<Slot>(), pages_.size() / sizeof(Slot)}; }

  /// Two cache lines, since a search often runs on into the next.
  void prefetch(uint64_t key) const {
    prefetch_line(slots().data() + home(key));
    prefetch_line(slots().data() + std::min(home(key) + 64 / sizeof(Slot), slots().size()));
  }

  /// The first slot with this key that `matches` accepts, or null.
  template <class Matches>
  Slot* find(uint64_t key, Matches matches) const {
    if (size_ == 0) return nullptr;
    for (size_t i = home(key); slots()[i].key != 0; i = next(i)) {
      if (slots()[i].key == key && matches(slots()[i])) return &slots()[i];
    }
    return nullptr;
  }
  Slot* find(uint64_t key) const {
    return find(key, [](const Slot&) { return true; });
  }

  /// For a key that is likely to be there. Its first few places are compared without a branch,
  /// because the length of a search is mispredicted.
  bool contains(uint64_t key) const {
    constexpr size_t kNear = 6;
    const size_t first = home(key);
    bool is_near = false;
    if (first + kNear <= slots().size()) {
      for (size_t i = 0; i < kNear; ++i) is_near |= slots()[first + i].key == key;
    }
    return is_near || find(key) != nullptr;
  }

  /// The slot with this key, whose other fields are zero if it is new. If it may be, the table must
  /// not be `full`.
  Slot& find_or_insert(uint64_t key) {
    size_t i = home(key);
    while (slots()[i].key != 0 && slots()[i].key != key) i = next(i);
    size_ += slots()[i].key == 0 ? 1 : 0;
    slots()[i].key = key;
    return slots()[i];
  }

  /// Adds a slot without looking for an equal one. Earlier pointers become invalid.
  Slot& insert(const Slot& slot) {
    if (full()) reserve(size_ + size_ / 4 + 3);
    size_t i = home(slot.key);
    while (slots()[i].key != 0) i = next(i);
    ++size_;
    return slots()[i] = slot;
  }

  void erase(Slot* slot) {
    auto hole = static_cast<size_t>(slot - slots().data());
    for (size_t i = next(hole); slots()[i].key != 0; i = next(i)) {
      if (distance(home(slots()[i].key), i) >= distance(hole, i)) {
        slots()[hole] = slots()[i];
        hole = i;
      }
    }
    slots()[hole] = Slot{};
    --size_;
  }

  void reserve(size_t count) {
    if (bytes_for(count) > bytes()) resize_for(count);
  }
  /// Moves to just the memory for `count` slots, which must be no fewer than it has.
  void resize_for(size_t count) {
    FlatTable resized{count == 0 ? Pages() : Pages(bytes_for(count))};
    for_each([&](const Slot& slot) { resized.insert(slot); });
    *this = std::move(resized);
  }

  template <class Keep>
  void keep_if(Keep keep) {
    BatchVector<Slot> kept(size_ + 1);
    size_t count = 0;
    for (Slot& slot : slots()) {
      kept[count] = std::exchange(slot, Slot{});
      count += static_cast<size_t>(kept[count].key != 0) & static_cast<size_t>(keep(kept[count]));
    }
    size_ = 0;
    for (const Slot& slot : std::span(kept).first(count)) insert(slot);
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (Slot& slot : slots()) {
      if (slot.key != 0) visit(slot);
    }
  }

  /// Visits about `count` slots from `cursor` on and returns the next cursor, or kEnd. A walk from
  /// 0 to kEnd meets each slot that stays in the table exactly once, however the table changes
  /// between steps.
  template <class Visit>
  uint64_t walk(uint64_t cursor, size_t count, Visit visit) const {
    if (size_ == 0) return kEnd;
    const size_t total = slots().size();
    const Uint128 reach = cursor + Uint128{kEnd / size_} * count;
    const uint64_t end = reach >= kEnd ? kEnd : static_cast<uint64_t>(reach);
    const size_t first = reduce(cursor, total);
    const size_t homes = reduce(end, total) - first + 1;
    for (size_t step = 0, i = first; step < total; ++step, i = next(i)) {
      Slot& slot = slots()[i];
      if (slot.key == 0) {
        if (step >= homes) break;
      } else if (const uint64_t at = position(slot.key);
                 at >= cursor && (at < end || end == kEnd)) {
        visit(slot);
      }
    }
    return end;
  }

 private:
  /// Differs from run to run, so that no one can pick keys that pile up in one place.
  static inline const uint64_t kSalt = random_word();

  static uint64_t position(uint64_t key) { return scramble(key ^ kSalt) * kGoldenRatio; }
  size_t home(uint64_t key) const { return reduce(position(key), slots().size()); }
  size_t next(size_t i) const { return i + 1 == slots().size() ? 0 : i + 1; }
  size_t distance(size_t from, size_t to) const {
    return to >= from ? to - from : to + slots().size() - from;
  }

  Pages pages_;
  size_t size_ = 0;
};

}  // namespace bloomgauge
