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

/// `count` new items, in huge pages if they fill any.
template <class Item>
std::vector<Item> batch_vector(size_t count) {
  std::vector<Item> items;
  items.reserve(count);
  prefer_huge_pages(items.data(), count * sizeof(Item));
  items.resize(count);
  return items;
}

}  // namespace bloomgauge
