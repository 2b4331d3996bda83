#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "base/bytes.h"
#include "base/hash.h"
#include "table/flat_table.h"

namespace bloomgauge {

/// An exact record of the added keys that fall in a slice of the hash space. The slice starts as
/// the whole space and narrows to stay within a memory allowance. For a key in the slice, "seen"
/// from a table and "absent" from its shadow prove a false positive.
class Shadow {
 public:
  /// The memory allowed beside tables of `table_bytes`: 5%, from 16 KiB to 4 MiB. A shadow that
  /// must also give the number of keys to 3% gets 512 KiB at least.
  static uint64_t allowance(uint64_t table_bytes, bool gives_count = false);

  bool covers(Hash key) const { return std::rotl(key.low, kRotation) <= highest_; }
  /// The first key from `start` on that it covers, or the number of keys.
  size_t next_covered(Hashes keys, size_t start) const {
    // Most are not, so four are ruled out at a time.
    const auto word_at = [keys](size_t i) { return std::rotl(keys[i].low, kRotation); };
    const uint64_t highest = highest_;
    size_t i = start;
    while (i + 4 <= keys.size() &&
           std::min({word_at(i), word_at(i + 1), word_at(i + 2), word_at(i + 3)}) > highest)
      i += 4;
    while (i < keys.size() && word_at(i) > highest) ++i;
    return i;
  }
  bool covers_all() const { return highest_ == std::numeric_limits<uint64_t>::max(); }
  bool narrower_than(const Shadow& other) const { return highest_ < other.highest_; }
  bool holds(Hash key) const { return slots_.find(word(key)) != nullptr; }

  /// Counts one add of a key that it covers.
  void add(Hash key, uint64_t allowance) { add_word(word(key), 1, allowance); }
  /// Takes back one add, or all of them.
  void remove(Hash key, bool all);
  /// For when keys were added that it never saw, so that it can prove nothing.
  void cover_nothing() { narrow_to(0); }
  void merge(const Shadow& other, uint64_t allowance);

  /// The distinct keys held in the whole space, scaled up from the slice.
  double estimate() const;
  uint64_t bytes() const { return slots_.bytes(); }

  void write(Writer& out) const;
  void read(Reader& in);

 private:
  struct [[gnu::packed]] Slot {
    uint64_t key;
    uint32_t adds;
  };

  /// Leads with the middle of the hash, which a DistinctCounter barely reads.
  static constexpr int kRotation = 24;

  static uint64_t word(Hash key) { return nonzero(std::rotl(key.low, kRotation)); }
  void add_word(uint64_t word, uint32_t adds, uint64_t allowance);
  void narrow_to(uint64_t highest);

  uint64_t highest_ = std::numeric_limits<uint64_t>::max();
  FlatTable<Slot> slots_;
};

}  // namespace bloomgauge
