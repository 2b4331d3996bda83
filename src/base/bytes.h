#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"

namespace bloomgauge {

static_assert(std::endian::native == std::endian::little, "stored data is copied as it lies");

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// Reads a value from an address of any alignment.
template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

/// Builds little-endian bytes.
class Writer {
 public:
  template <Scalar... T>
  void put(T... values) {
    (bytes_.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  }
  void put_raw(std::string_view bytes) { bytes_.append(bytes); }
  /// A 32-bit length, then the bytes.
  void put_text(std::string_view text) {
    put(static_cast<uint32_t>(text.size()));
    put_raw(text);
  }
  /// Adds `size` bytes for the caller to fill.
  char* extend(size_t size) {
    bytes_.resize(bytes_.size() + size);
    return bytes_.data() + bytes_.size() - size;
  }
  void reserve(size_t size) { bytes_.reserve(size); }
  /// Keeps its buffer, unless that is larger than `most_kept`.
  void clear(size_t most_kept = std::string::npos) {
    bytes_.clear();
    if (bytes_.capacity() > most_kept) bytes_.shrink_to_fit();
  }

  /// Overwrites a value that was put at `offset`.
  template <Scalar T>
  void put_at(size_t offset, T value) {
    store(bytes_.data() + offset, value);
  }
  /// Takes back all that was put from `offset` on.
  void truncate(size_t offset) { bytes_.resize(offset); }
  std::string take() { return std::move(bytes_); }

  size_t size() const { return bytes_.size(); }
  std::string_view bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// For stored bytes that make no sense. `what` completes "the data holds ...".
[[noreturn]] inline void refuse_stored(std::string_view what) {
  throw Error(Fault::Invalid, "the data holds {}", what);
}

inline void expect_stored(bool sound, std::string_view what) {
  if (!sound) refuse_stored(what);
}

/// Reads what a Writer wrote, and throws rather than pass the end.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <Scalar T>
  T get() {
    if constexpr (std::is_same_v<T, bool>) {
      return get<uint8_t>() != 0;
    } else {
      return load<T>(get_raw(sizeof(T)).data());
    }
  }
  template <Scalar... T>
  void into(T&... values) {
    ((values = get<T>()), ...);
  }
  std::string_view get_raw(uint64_t size) {
    expect_stored(size <= rest_.size(), "a field that runs past the end of its record");
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }
  std::string_view get_text() { return get_raw(get<uint32_t>()); }
  /// A 32-bit count of items that take at least `item_bytes` each, so it is safe to allocate for.
  uint32_t get_count(size_t item_bytes) {
    const auto count = get<uint32_t>();
    expect_stored(count * item_bytes <= rest_.size(), "a count larger than its record");
    return count;
  }

  std::string_view get_rest() { return get_raw(rest_.size()); }

  bool done() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

}  // namespace bloomgauge
