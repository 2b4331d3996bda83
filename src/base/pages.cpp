#include "base/pages.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>

#include "base/huge_pages.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

constexpr size_t kSmallestMapping = 256 * kKiB;
constexpr size_t kLargestHugeAtOnce = 16 * kMiB;
constexpr std::align_val_t kCacheLine{64};

/// How far the Pages on the heap have shrunk, all together, since it was last trimmed.
std::atomic<int64_t> heap_shrinkage{0};

/// By itself the allocator returns only the end of the heap, which any one block can pin.
void note_heap_change(int64_t freed) {
  constexpr auto kMostKept = static_cast<int64_t>(8 * kMiB);
  const int64_t shrinkage = heap_shrinkage += freed;
  if (shrinkage < 0 || shrinkage > kMostKept) heap_shrinkage = 0;
  if (shrinkage > kMostKept) malloc_trim(0);
}

/// The memory starts at a huge page's boundary, since all before the first one gets small pages.
void* map_aligned(size_t size) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t kept = (size + page - 1) / page * page;
  void* const mapped =
      mmap(nullptr, kept + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t before =
      size < kHugePage ? kHugePage : kHugePage - reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* const start = static_cast<char*>(mapped) + before;
  munmap(mapped, before);
  if (before != kHugePage) munmap(start + kept, kHugePage - before);
  return start;
}

}  // namespace

Pages::Pages(size_t size) : size_(size) {
  if (size < kSmallestMapping) {
    data_ = std::memset(operator new(size, kCacheLine), 0, size);
    note_heap_change(-static_cast<int64_t>(size));
    return;
  }
  data_ = map_aligned(size);
  madvise(data_, size, size <= kLargestHugeAtOnce ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

Pages::Pages(size_t size, Pages spare) {
  if (size < kSmallestMapping || size > spare.size_ ||
      mremap(spare.data_, spare.size_, size, 0) == MAP_FAILED) {
    *this = Pages(size);
    return;
  }
  *this = std::move(spare);
  size_ = size;
  taken_ = std::min(taken_, size);
}

Pages Pages::huge(size_t size) {
  Pages pages(size);
  if (pages.is_mapped()) madvise(pages.data_, size, MADV_HUGEPAGE);
  return pages;
}

Pages Pages::sparse(size_t size) {
  // From this size on, the unused part of one huge page is too small a share to matter.
  constexpr size_t kSmallestHuge = 256 * kMiB;
  Pages pages(std::max(size, kSmallestMapping));
  madvise(pages.data_, pages.size_, size < kSmallestHuge ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
  return pages;
}

bool Pages::is_mapped() const { return size_ >= kSmallestMapping; }

void Pages::discard_from(size_t offset) const {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t start = (offset + page - 1) / page * page;
  if (start < size_) madvise(data() + start, size_ - start, MADV_DONTNEED);
}

std::span<char> Pages::take_cold() const {
  if (size_ < kHugePage) return {};
  char* const start = data() + taken_;
  const size_t size =
      std::min(size_ - taken_, kHugePage - reinterpret_cast<uintptr_t>(start) % kHugePage);
  taken_ += size;
  return {start, size};
}

void warm(std::span<char> memory) {
  // These two need Linux 5.14 and 6.1. Older kernels refuse them, and fault the pages in on use.
  constexpr int kPopulateWrite = 23;
  constexpr int kCollapse = 25;
  for (const int advice : {MADV_HUGEPAGE, kPopulateWrite, kCollapse})
    madvise(memory.data(), memory.size(), advice);
}

Pages::~Pages() {
  if (is_mapped()) {
    munmap(data_, size_);
  } else if (data_ != nullptr) {
    operator delete(data_, kCacheLine);
    note_heap_change(static_cast<int64_t>(size_));
  }
}

}  // namespace bloomgauge
