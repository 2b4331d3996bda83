#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace bloomgauge {

/// Zeroed memory, aligned to a cache line. A large one costs nothing until it is touched, and goes
/// straight back to the system.
///
/// Huge pages make lookups faster, but the first batch into a large table would wait while all of
/// them are cleared. So only a moderate one starts with them: see `move_to_huge_pages`.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t size);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  template <class T = char>
  T* data() const {
    return static_cast<T*>(data_);
  }
  size_t size() const { return size_; }
  std::span<char> span() const { return {data(), size_}; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

/// Asks the system to back the span of a Pages with huge pages. It is slow, but changes no byte, so
/// it needs no lock, and does no harm if the Pages has gone meanwhile.
void move_to_huge_pages(std::span<char> memory);

}  // namespace bloomgauge
