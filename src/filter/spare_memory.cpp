#include "filter/spare_memory.h"

#include "base/units.h"

namespace bloomgauge {

Pages SpareMemory::want(uint64_t bytes, Millis now) {
  constexpr uint64_t kLeast = 8 * kMiB;
  const Budget& budget = reservation_.budget();
  const uint64_t for_others = budget.limit() / 2;
  if (bytes >= kLeast) wanted_at_ = now;
  const bool will_do = bytes <= pages_.size() && now - wanted_at_ < kAhead;
  if (will_do && budget.available() >= for_others) return {};
  Pages old = take();
  if (bytes >= kLeast && reservation_.try_grow(bytes, for_others)) pages_ = Pages(bytes);
  return old;
}

Pages SpareMemory::take() {
  reservation_.settle(0);
  return std::move(pages_);
}

}  // namespace bloomgauge
