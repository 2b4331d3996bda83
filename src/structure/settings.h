#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/hash.h"
#include "table/shape.h"

namespace bloomgauge {

enum class Type : uint8_t { Filter, Cache };
enum class WhenFull : uint8_t { Grow, Rotate, Reject, Saturate };
enum class SkipLogging : uint8_t { All, Context, Off };

/// The words that users know an enumeration's values by, in its order.
constexpr auto names_of(Type /*any*/) { return std::array{"filter", "cache"}; }
constexpr auto names_of(Kind /*any*/) { return std::array{"bloom", "counting", "cuckoo", "exact"}; }
constexpr auto names_of(SkipLogging /*any*/) { return std::array{"all", "context", "off"}; }
constexpr auto names_of(WhenFull /*any*/) {
  return std::array{"grow", "rotate", "reject", "saturate"};
}
template <class Enum>
constexpr std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<size_t>(value));
}

constexpr uint64_t kMostCapacity = 1'000'000'000'000;
constexpr double kLowestFpRate = 1e-12;

/// What a user chose for one filter or cache. docs/api.md describes each setting.
struct Settings {
  Type type = Type::Filter;
  uint64_t capacity = 0;
  double fp_rate = 0;
  Kind kind = Kind::Bloom;
  WhenFull when_full = WhenFull::Grow;
  uint64_t seed = kDefaultSeed;
  bool random_seed = false;  ///< The catalog drew `seed`, and it is never shown.
  bool shared = false;
  Millis window = 0;  ///< Zero means none, as it does for `ttl` and `max_bytes`.
  SkipLogging skip_log = SkipLogging::All;
  Millis ttl = 0;
  uint64_t max_bytes = 0;

  bool operator==(const Settings&) const = default;

  bool is_exact_filter() const { return type == Type::Filter && kind == Kind::Exact; }
  /// An exact filter needs none. It is then stored as the largest.
  bool has_capacity() const { return !is_exact_filter() || capacity != kMostCapacity; }
  /// Nor does it need a rate, which is then stored as the lowest.
  bool has_fp_rate() const { return !is_exact_filter() || fp_rate != kLowestFpRate; }
  /// Whether it makes room by itself, so that being nearly full is normal.
  bool makes_room() const { return when_full == WhenFull::Grow || when_full == WhenFull::Rotate; }
  bool ages_out() const { return window != 0 || when_full == WhenFull::Rotate; }

  /// Throws on a value out of range, or a combination that cannot keep the promises.
  void validate() const;
  /// Throws unless `next` is valid and differs only in settings that can change.
  void validate_change_to(const Settings& next) const;

  void write(Writer& out) const;
  static Settings read(Reader& in);
};

/// Throws unless creating `name` with `wanted` asks for what it already has.
void require_same(std::string_view name, const Settings& current, Settings wanted);

bool is_valid_name(std::string_view name);
/// Throws unless `name` can name a filter or cache.
void validate_name(std::string_view name);

}  // namespace bloomgauge
