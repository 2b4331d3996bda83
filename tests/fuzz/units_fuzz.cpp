// Durations, sizes and times.

#include <cmath>

#include "base/units.h"
#include "fuzz.h"

namespace bloomgauge {

void fuzz(std::string_view input) {
  const Millis now = StoppedClock().now();
  const auto duration = unless_refused([&] { return parse_duration(input, "ttl"); });
  const auto size = unless_refused([&] { return parse_size(input, "size"); });
  const auto time = unless_refused([&] { return parse_time(input, "since", now); });

  if (duration) {
    require(*duration >= 1 && *duration <= kLongestDuration, "a duration is within its range");
    require(parse_duration(format_duration(*duration), "ttl") == *duration,
            "a duration reads back as it is written");
    require(time == now - *duration, "a duration is a time counted back from now");
  }
  if (size) {
    require(*size >= 1, "a size is at least a byte");
    // Written to one decimal, it may round up past the largest size.
    const auto again = unless_refused([&] { return parse_size(format_size(*size), "size"); });
    const double ratio = static_cast<double>(again.value_or(*size)) / static_cast<double>(*size);
    require(*size > 1'000'000 * kGiB || (again && std::abs(ratio - 1) <= 0.051),
            "a size reads back to within its rounding");
  }
  constexpr Millis kYear10000 = 253'402'300'800'000;
  if (time && *time >= 0 && *time < kYear10000) {
    require(parse_time(format_time(*time), "since", now) == *time,
            "a time reads back as it is written");
  }
}

}  // namespace bloomgauge
