#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "table/distinct_counter.h"

namespace bloomgauge {

struct Measurement {
  double rate = 0;
  double low = 0;  ///< With `high`, a 95% confidence interval.
  double high = 0;
  uint64_t false_positives = 0;
  uint64_t true_negatives = 0;
};

/// The rate, with its continuity-corrected Wilson interval, from that many independent trials.
Measurement measure(double false_positives, double true_negatives, double counting_error = 0);

/// One batch's answers for keys that a shadow proves were never added.
struct Evidence {
  std::vector<Hash> false_positives;
  std::vector<Hash> true_negatives;

  void add(Hash key, bool seen) { (seen ? false_positives : true_negatives).push_back(key); }
};

/// Turns evidence into a recent false-positive rate. Each key counts once in a period, so hot keys
/// cannot decide it. A period ends when the filter has changed enough that the same keys could get
/// other answers, and old periods are used only while the newer ones say too little. Thread-safe.
class FpMeter {
 public:
  struct Counts {
    double false_positives = 0;
    double true_negatives = 0;
  };

  /// `estimated` is the filter's mean estimated rate while it gave these answers, and `after` the
  /// rate that the request left it at. Returns how much of the evidence was new.
  Counts observe(const Evidence& evidence, double estimated, double after, Millis now);
  /// The interval is for the present rate: it is widened by as much as the estimate has moved since
  /// the evidence was gathered. Empty with fewer than 100 distinct keys in the last hour or so.
  std::optional<Measurement> read(double estimated_now, Millis now) const;

  uint64_t bytes() const;
  void write(Writer& out) const;
  void read(Reader& in);

 private:
  static constexpr uint32_t kPrecision = 12;

  struct Period {
    Counts counts;
    double estimated = 0;  // The mean over its trials.
    Millis began = 0;
    Millis ended = 0;
    bool steady = true;  // The filter did not change at all.
  };

  void begin_period(double estimated, Millis now) REQUIRES(mutex_);

  mutable Mutex mutex_;
  std::vector<Period> periods_ GUARDED_BY(mutex_);
  /// Whether the two counters below belong to the last period.
  bool counting_ GUARDED_BY(mutex_) = false;
  DistinctCounter false_positives_ GUARDED_BY(mutex_){kPrecision};
  DistinctCounter true_negatives_ GUARDED_BY(mutex_){kPrecision};
};

}  // namespace bloomgauge
