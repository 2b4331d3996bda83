#pragma once

#include <array>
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
  static constexpr size_t kStep = 1024;

  /// The memory allowed beside tables of `table_bytes`: 5%, from 16 KiB to 4 MiB. A shadow that
  /// must also give the number of keys to 3% gets 512 KiB at least.
  static uint64_t allowance(uint64_t table_bytes, bool gives_count = false);

  bool covers(Hash key) const { return std::rotl(key.low, kRotation) <= highest_; }
  /// Calls `visit` with the indices of the keys from `start` on that it covers, some at a time.
  /// If `visit` narrows it, the rest of those indices may be of keys that it no longer covers.
  template <class Visit>
  void visit_covered(Hashes keys, size_t start, Visit visit) const {
    std::array<uint32_t, kStep> indices;
    for (; start < keys.size(); start += kStep) {
      const size_t count = list_covered(keys, start, indices.data());
      if (count != 0) visit(std::span(indices).first(count));
    }
  }
  bool covers_all() const { return highest_ == std::numeric_limits<uint64_t>::max(); }
  bool narrower_than(const Shadow& other) const { return highest_ < other.highest_; }
  bool holds(Hash key) const { return slots_.contains(word(key)); }
  /// Removes from `indices` those of the keys that it holds, and returns the rest.
  std::span<uint32_t> without_held(Hashes keys, std::span<uint32_t> indices) const;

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
  size_t list_covered(Hashes keys, size_t start, uint32_t* indices) const;
  void add_word(uint64_t word, uint32_t adds, uint64_t allowance);
  void narrow_to(uint64_t highest);

  uint64_t highest_ = std::numeric_limits<uint64_t>::max();
  FlatTable<Slot> slots_;
};

}  // namespace bloomgauge
