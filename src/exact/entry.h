// An exact filter keeps each key as an entry: 110 bits of its hash, and whether it was removed.
#pragma once

#include <cstdint>
#include <span>

#include "base/hash.h"

namespace bloomgauge::exact {

/// It has the form of a Hash so that a Bloom table can take it. `low` is its place: entries are
/// kept in order of that, and it says where in a table or run to look. `high` is its tag, which
/// holds the rest of the hash and the two flags. An empty slot is all zeros.
using Entry = Hash;
using Entries = Hashes;

constexpr uint64_t kRemoved = 1;
constexpr uint64_t kOccupied = 2;
constexpr uint64_t kTagBits = (uint64_t{1} << 48) - 1;

inline uint64_t place_of(Entry entry) { return entry.low; }
inline bool is_empty(Entry entry) { return entry.high == 0; }
inline bool is_removed(Entry entry) { return (entry.high & kRemoved) != 0; }
inline Entry as_removed(Entry entry) { return {entry.low, entry.high | kRemoved}; }
/// The same for both states of one key, and never zero.
inline Uint128 rank_of(Entry entry) { return Uint128{entry.low} << 64 | (entry.high & ~kRemoved); }

/// Turns hashes into entries, and back. Each table has its own secret salt, so keys that arrive in
/// another table's order, or that someone has chosen, do not crowd into one stretch of it.
struct Coding {
  uint64_t salt;

  Entry entry_of(Hash key) const {
    const uint64_t tag = (key.low & kTagBits & ~kRemoved) | kOccupied;
    return {key.high ^ scramble(tag ^ salt), tag};
  }
  Hash key_of(Entry entry) const { return {entry.high, entry.low ^ scramble(entry.high ^ salt)}; }
};

/// What the layers searched so far say of an entry. It is a table's mark, so zero means go on.
enum Finding : uint8_t { kUnknown = 0, kPresent = 1, kAbsent = 2 };

inline Finding finding_of(Entry stored) { return is_removed(stored) ? kAbsent : kPresent; }

/// Yields entries in order, some at a time.
class Reading {
 public:
  virtual ~Reading() = default;
  /// Valid until the next call. Empty at the end.
  virtual Entries next() = 0;
};

}  // namespace bloomgauge::exact
