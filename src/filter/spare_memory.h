#pragma once

#include "base/budget.h"
#include "base/clock.h"
#include "base/pages.h"

namespace bloomgauge {

/// Memory set aside for a table that is about to be needed, so that it can be warmed beforehand.
/// Otherwise each key of the first batches would wait for a page of its own.
class SpareMemory {
 public:
  /// How far ahead a table is foreseen, and how long its memory outlasts the adds.
  static constexpr Millis kAhead = 10 * kSecond;

  explicit SpareMemory(Budget& budget) : reservation_(budget) {}

  /// Holds `bytes`, unless that is too small to gain by or would leave the budget tight. Returns
  /// what it no longer holds, to be freed without a lock.
  [[nodiscard]] Pages want(uint64_t bytes, Millis now);
  /// For the table, whose owner is charged for it from here on.
  Pages take();

  uint64_t bytes() const { return pages_.size(); }
  std::span<char> take_cold() const { return pages_.take_cold(); }

 private:
  Reservation reservation_;
  Pages pages_;
  Millis wanted_at_ = 0;
};

}  // namespace bloomgauge
