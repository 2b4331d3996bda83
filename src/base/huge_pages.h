#pragma once

#include <sys/mman.h>

#include <memory>
#include <vector>

namespace bloomgauge {

constexpr size_t kHugePage = size_t{2} << 20;

/// For memory that is about to be filled. The system then clears it a huge page at a time, which
/// costs a fraction of a fault for each small one.
inline void prefer_huge_pages(void* memory, size_t size) {
  if (std::align(kHugePage, kHugePage, memory, size) != nullptr)
    madvise(memory, size - size % kHugePage, MADV_HUGEPAGE);
}

template <class Item>
struct BatchAllocator : std::allocator<Item> {
  static_assert(std::is_trivially_copyable_v<Item>);

  Item* allocate(size_t count) {
    Item* const items = std::allocator<Item>::allocate(count);
    prefer_huge_pages(items, count * sizeof(Item));
    return items;
  }
  void construct(Item* /*unset*/) {}
};

/// One item for each key of a batch, in huge pages if they fill any. An item that is made without a
/// value is left unset, since clearing it would take about as long as filling it.
template <class Item>
using BatchVector = std::vector<Item, BatchAllocator<Item>>;

}  // namespace bloomgauge
