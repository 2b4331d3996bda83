#include "structure/memory_account.h"

#include <algorithm>

#include "base/units.h"

namespace bloomgauge {
namespace {

/// Charged for each filter or cache besides its memory_bytes. It covers the fixed structures, and
/// the meter, which grows on reads, when nothing may be refused.
constexpr uint64_t kOverhead = 20 * kKiB;

}  // namespace

void MemoryAccount::reserve(uint64_t bytes) {
  if (reservation_.bytes() == 0) bytes += kOverhead;
  const uint64_t limit =
      budget().limit() + (terms_.overdraft != 0 ? terms_.overdraft + kOverhead : 0);
  while (!reservation_.try_grow(bytes)) {
    const uint64_t needed = budget().used() + bytes;
    if (needed <= limit && terms_.overdraft != 0)
      return reservation_.settle(reservation_.bytes() + bytes);
    if (needed <= limit || (terms_.make_room && terms_.make_room(needed - limit))) continue;
    throw OutOfMemory(shortage(bytes, budget().available()), needed - limit);
  }
}

void MemoryAccount::require_spare(uint64_t bytes, std::optional<uint64_t> spare) const {
  if (spare && bytes > *spare) throw shortage(bytes, *spare);
}

Error MemoryAccount::shortage(uint64_t bytes, uint64_t spare) const {
  return {Fault::NoRoom,
          "{} needs {} more memory, and {} of the {} budget is free; raise --max-memory, or delete "
          "or shrink something",
          owner_,
          format_size(bytes),
          format_size(spare),
          format_size(budget().limit())};
}

void MemoryAccount::settle(uint64_t bytes, uint64_t evictable) {
  reservation_.settle(bytes + kOverhead, evictable);
  bytes_ = bytes;
  evictable_ = evictable;
}

void MemoryAccount::charge(uint64_t bytes, uint64_t evictable) {
  if (bytes + kOverhead > reservation_.bytes())
    reserve(bytes + kOverhead - std::max(kOverhead, reservation_.bytes()));
  settle(bytes, evictable);
}

uint64_t MemoryAccount::ceiling() const {
  const uint64_t others =
      budget().used() - reservation_.bytes() + kOverhead + Promise::made_to_others(budget());
  return budget().limit() - std::min(budget().limit(), others);
}

}  // namespace bloomgauge
