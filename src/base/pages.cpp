#include "base/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "base/huge_pages.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

constexpr size_t kSmallestMapping = 256 * kKiB;
constexpr size_t kLargestHugeAtOnce = 16 * kMiB;
constexpr std::align_val_t kCacheLine{64};

}  // namespace

Pages::Pages(size_t size) : size_(size) {
  if (size < kSmallestMapping) {
    data_ = std::memset(operator new(size, kCacheLine), 0, size);
    return;
  }
  data_ = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data_ == MAP_FAILED) throw std::bad_alloc();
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

std::span<char> Pages::take_cold() const {
  if (size_ < kHugePage) return {};
  char* const start = data() + taken_;
  const size_t size =
      std::min(size_ - taken_, kHugePage - reinterpret_cast<uintptr_t>(start) % kHugePage);
  taken_ += size;
  return {start, size};
}

void warm(std::span<char> memory) {
  // Linux has the last two from 5.14 and 6.1. Before that it gets round to them in its own time.
  constexpr int kPopulateWrite = 23;
  constexpr int kCollapse = 25;
  for (const int advice : {MADV_HUGEPAGE, kPopulateWrite, kCollapse})
    madvise(memory.data(), memory.size(), advice);
}

Pages::~Pages() {
  if (size_ < kSmallestMapping) {
    operator delete(data_, kCacheLine);
  } else {
    munmap(data_, size_);
  }
}

}  // namespace bloomgauge
