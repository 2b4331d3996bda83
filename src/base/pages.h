#pragma once

#include <cstddef>
#include <utility>

namespace bloomgauge {

/// Zeroed memory, aligned to a cache line. A large one costs nothing until it is touched, uses
/// huge pages where the system offers them, and goes straight back to the system.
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

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace bloomgauge
