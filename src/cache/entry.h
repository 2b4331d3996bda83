#pragma once

#include <cstdint>
#include <string_view>

#include "base/clock.h"

namespace bloomgauge {

/// A cached key and value. Packed, it is two variable-length sizes, the expiry if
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
};

}  // namespace bloomgauge
