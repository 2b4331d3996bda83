#pragma once

#include "base/budget.h"
#include "base/pages.h"
#include "base/units.h"

namespace bloomgauge {

/// Memory set aside for a table that is about to be needed, so that it can be warmed beforehand.
/// Otherwise each key of the first batches would wait for a page of its own.
class SpareMemory {
 public:
  explicit SpareMemory(Budget& budget) : reservation_(budget) {}

  /// Empty if the table is too small to gain by it, or if it would leave the budget tight.
  SpareMemory(Budget& budget, uint64_t bytes) : reservation_(budget) {
    constexpr uint64_t kLeast = 8 * kMiB;
    if (bytes >= kLeast && reservation_.try_grow(bytes, bytes + budget.limit() / 4))
      pages_ = Pages(bytes);
  }

  uint64_t bytes() const { return pages_.size(); }
  std::span<char> take_cold() const { return pages_.take_cold(); }
  /// For the table, whose owner is charged for it from here on.
  Pages take() {
    reservation_.settle(0);
    return std::move(pages_);
  }

 private:
  Reservation reservation_;
  Pages pages_;
};

}  // namespace bloomgauge
