#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/clock.h"
#include "base/hash.h"

namespace bloomgauge {

/// What a shadow knows of a "seen" answer.
enum class Verdict : uint8_t { Unknown, TruePositive, FalsePositive };

/// One batch's answers, of which the "seen" ones are to be recorded.
struct Skips {
  std::string_view filter;
  Millis time = 0;
  double estimated_fp_rate = 0;
  std::string_view context;
  std::string_view traceparent;
  Keys keys;
  Hashes hashes;
  std::span<const uint8_t> seen;
  size_t seen_count = 0;
  std::span<const Verdict> verdicts;
};

class SkipSink {
 public:
  virtual ~SkipSink() = default;
  /// Never waits for a disk, and never throws.
  virtual void record(const Skips& skips) = 0;
};

}  // namespace bloomgauge
