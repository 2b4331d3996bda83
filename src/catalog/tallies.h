#pragma once

#include <atomic>

#include "structure/fp_meter.h"
#include "structure/status.h"

namespace bloomgauge {

/// What lookups have counted since a filter or cache was created or reset. None of it changes an
/// answer, so no reply waits for it to be stored. Thread-safe.
class Tallies {
 public:
  explicit Tallies(Type type) : type_(type) {}

  /// Counts a filter's answers, which were given at an estimated rate of `fp_rate`.
  void count_answers(uint64_t seen, uint64_t unseen, double fp_rate);
  void count_lookups(const CacheStats& batch);
  FpMeter& meter() { return meter_; }

  /// Adds to a status that its structure has described.
  void describe(Status& status, Millis now) const;

  /// Whether anything was counted since the last call, or since `mark_changed`.
  bool take_changed() { return changed_.exchange(false); }
  void mark_changed();
  void write(Writer& out) const;
  void read(Reader& in);
  void copy_from(const Tallies& other);

 private:
  const Type type_;
  std::atomic<bool> changed_{false};
  FpMeter meter_;
  // These two are a filter's.
  std::atomic<double> wrong_skips_{0};
  std::atomic<uint64_t> skips_{0};
  // These three are a cache's.
  std::atomic<uint64_t> hits_{0};
  std::atomic<uint64_t> bloom_misses_{0};
  std::atomic<uint64_t> misses_{0};
};

}  // namespace bloomgauge
