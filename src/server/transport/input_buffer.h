#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "server/transport/request.h"

namespace bloomgauge {

/// The bytes that a connection has received, followed by kBodyPadding more that may be read. Bytes
/// that were consumed stay where they are until the next `room` or `shrink`, so a request can be
/// answered in place.
class InputBuffer {
 public:
  std::string_view bytes() const { return {data_.get() + start_, end_ - start_}; }
  size_t capacity() const { return capacity_; }
  void consume(size_t count) { start_ += count; }

  /// Returns space for at least `size` more bytes. Follow it with `fill`.
  std::span<char> room(size_t size) {
    if (start_ == end_) start_ = end_ = 0;
    if (capacity_ - end_ < size) reallocate(bytes().size() + std::max(size, bytes().size()));
    return {data_.get() + end_, capacity_ - end_};
  }
  void fill(size_t count) { end_ += count; }

  /// Gives up the space that is far beyond what it holds.
  void shrink() {
    if (capacity_ > 3 * bytes().size()) reallocate(bytes().size());
  }

 private:
  using Bytes = std::unique_ptr<char[]>;  // NOLINT(modernize-avoid-c-arrays): it is not cleared.

  void reallocate(size_t capacity) {
    Bytes data(capacity == 0 ? nullptr : new char[capacity + kBodyPadding]);
    end_ = bytes().copy(data.get(), capacity);
    start_ = 0;
    capacity_ = capacity;
    data_ = std::move(data);
  }

  Bytes data_;
  size_t capacity_ = 0;
  size_t start_ = 0;
  size_t end_ = 0;
};

}  // namespace bloomgauge
