#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "base/hash.h"
#include "table/flat_table.h"

namespace bloomgauge {

/// Counts distinct hashes in 2^precision bytes: exactly while they fit, then as a HyperLogLog.
///
/// The estimate is a running sum: a hash that raises a register adds the inverse of the chance
/// that a new hash would (the historic inverse probability estimator). That is unbiased at every
/// size, a fifth more accurate than the usual formula, and free to read.
class DistinctCounter {
 public:
  /// 32 KiB, and a standard error of 0.46%.
  static constexpr uint32_t kDefaultPrecision = 15;

  DistinctCounter() = default;
  explicit DistinctCounter(uint32_t precision) : precision_(precision) {}

  /// Reads only the low half of each hash.
  void add(Hashes hashes);
  /// Counts keys whose hashes are not known.
  void add_unknown(uint64_t keys) { estimate_ += static_cast<double>(keys); }
  /// Becomes the count of the union. Both must have one precision.
  void merge(const DistinctCounter& other);

  double estimate() const { return estimate_; }
  uint64_t count() const;
  /// One standard error of an estimate of `count`, as a share of it. Zero while it is exact.
  static double error_at(uint32_t precision, double count);
  uint64_t bytes() const { return exact_.bytes() + registers_.size(); }
  uint64_t most_bytes() const { return uint64_t{1} << precision_; }

  void write(Writer& out) const;
  void read(Reader& in);

 private:
  struct Slot {
    uint64_t key;
  };

  std::vector<Hash> exact_hashes() const;
  void switch_to_registers();
  void raise(Hashes hashes);
  void sum_chances();

  uint32_t precision_ = kDefaultPrecision;
  double estimate_ = 0;
  FlatTable<Slot> exact_;
  std::vector<uint8_t> registers_;  // Empty while the count is exact.
  double chances_ = 0;              // The sum of 2^-register.
};

}  // namespace bloomgauge
