#include "base/pages.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

#include "base/units.h"

namespace bloomgauge {
namespace {

constexpr size_t kSmallestMapping = 256 * kKiB;
constexpr std::align_val_t kCacheLine{64};

}  // namespace

Pages::Pages(size_t size) : size_(size) {
  if (size < kSmallestMapping) {
    data_ = std::memset(operator new(size, kCacheLine), 0, size);
    return;
  }
  data_ = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data_ == MAP_FAILED) throw std::bad_alloc();
  madvise(data_, size, MADV_HUGEPAGE);
}

Pages::~Pages() {
  if (size_ < kSmallestMapping) {
    operator delete(data_, kCacheLine);
  } else {
    munmap(data_, size_);
  }
}

}  // namespace bloomgauge
