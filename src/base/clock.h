#pragma once

#include <cstdint>
#include <ctime>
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

/// Windows and TTLs run on the server's Timeline. SystemClock is the wall clock, which may step.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual Millis now() const = 0;
};

class SystemClock final : public Clock {
 public:
  /// To the kernel's tick of a few milliseconds, which is many times cheaper to read.
  Millis now() const override {
    timespec time{};
    clock_gettime(CLOCK_REALTIME_COARSE, &time);
    return time.tv_sec * kSecond + time.tv_nsec / 1'000'000;
  }
};

}  // namespace bloomgauge
