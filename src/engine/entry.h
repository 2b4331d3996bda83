#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/clock.h"

namespace bloomgauge {

/// A cached key and value. Packed, it is one allocation: two variable-length sizes, the expiry if
/// there is one, then the key and the value. Records hold the same bytes.
struct Entry {
  std::string_view key;
  std::string_view value;
  Millis expires_at = kNever;

  size_t packed_size() const;
  void pack(char* to) const;
  static Entry unpack(const char* from);
  /// Takes one packed entry from the front of `bytes`, which may be damaged.
  static Entry take(std::string_view& bytes);

  /// What holding it costs, with the allocator's rounding.
  uint64_t heap_bytes() const { return std::max<uint64_t>(32, (packed_size() + 8 + 15) / 16 * 16); }
};

}  // namespace bloomgauge
