#pragma once

#include <chrono>
#include <cstdint>
#include <limits>

namespace bloomgauge {

/// A length of time, or a moment counted from the Unix epoch.
using Millis = int64_t;

constexpr Millis kSecond = 1000;
constexpr Millis kMinute = 60 * kSecond;
constexpr Millis kHour = 60 * kMinute;
constexpr Millis kDay = 24 * kHour;
constexpr Millis kNever = std::numeric_limits<Millis>::max();

constexpr double to_seconds(Millis time) { return static_cast<double>(time) / kSecond; }

/// Wall time, because windows and TTLs must keep their meaning across a restart.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual Millis now() const = 0;
};

class SystemClock final : public Clock {
 public:
  Millis now() const override {
    const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::milliseconds>(since_epoch).count();
  }
};

}  // namespace bloomgauge
