#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/timeline.h"
#include "structure/status.h"

namespace bloomgauge {

/// The last ten minutes of each filter's and cache's ratios, for the status page. It takes under
/// 3 KiB for each, and is not stored. Thread-safe.
class History {
 public:
  static constexpr Millis kInterval = 5 * kSecond;
  static constexpr size_t kSamples = 120;

  /// A ratio that was unknown is NaN.
  struct Sample {
    Millis time;
    float saturation;
    float target_fp_rate;
    float estimated_fp_rate;
    float measured_fp_rate;
  };

  /// Samples are recorded in the time of `timeline`, and given back in wall time.
  explicit History(const Timeline& timeline) : timeline_(timeline) {}

  /// Whether the interval that `now` is in has no sample yet.
  bool is_due(Millis now) const;
  /// Takes a sample of each, and forgets whatever is not among them.
  void record(Millis now, std::span<const Status> statuses);
  /// Oldest first. It leaves out those up to `began`, which are of an earlier filter of that name.
  std::vector<Sample> of(std::string_view source, std::string_view name, Millis began = 0) const;

 private:
  using SourceAndName = std::pair<std::string, std::string>;

  const Timeline& timeline_;
  mutable Mutex mutex_;
  Millis recorded_at_ GUARDED_BY(mutex_) = 0;
  std::map<SourceAndName, std::vector<Sample>> samples_ GUARDED_BY(mutex_);
};

}  // namespace bloomgauge
