#include "base/pages.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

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

void move_to_huge_pages(std::span<char> memory) {
  if (memory.size() <= kLargestHugeAtOnce) return;
  madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
  // Before Linux 6.1 this is refused, and the kernel gets round to it in its own time.
  constexpr int kCollapse = 25;
  madvise(memory.data(), memory.size(), kCollapse);
}

Pages::~Pages() {
  if (size_ < kSmallestMapping) {
    operator delete(data_, kCacheLine);
  } else {
    munmap(data_, size_);
  }
}

}  // namespace bloomgauge
