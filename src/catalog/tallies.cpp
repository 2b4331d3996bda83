#include "catalog/tallies.h"

#include <algorithm>
#include <cmath>

namespace bloomgauge {

void Tallies::count_answers(uint64_t seen, uint64_t unseen, double fp_rate) {
  // Each "not seen" was certainly a new key, and for each of those p/(1-p) more were skipped. Once
  // hardly any key reads as new, all that is left to say is that most skips may be wrong.
  constexpr double kHopeless = 0.99;
  const double wrong = fp_rate < kHopeless ? static_cast<double>(unseen) * fp_rate / (1 - fp_rate)
                                           : static_cast<double>(seen) * fp_rate;
  if (wrong != 0) wrong_skips_ += wrong;
  if (seen != 0) skips_ += seen;
  mark_changed();
}

void Tallies::count_lookups(const CacheStats& batch) {
  if (batch.hits != 0) hits_ += batch.hits;
  if (batch.bloom_misses != 0) bloom_misses_ += batch.bloom_misses;
  if (batch.misses != 0) misses_ += batch.misses;
  mark_changed();
}

void Tallies::mark_changed() {
  if (!changed_) changed_ = true;  // Reading first keeps the cache line shared between cores.
}

void Tallies::describe(Status& status, Millis now) const {
  status.measured = meter_.read(status.estimated_fp_rate.value_or(0), now);
  status.memory_bytes += meter_.bytes();
  if (status.cache) {
    status.cache->stats = {hits_, bloom_misses_, misses_};
  } else {
    status.expected_wrong_skips = std::min(wrong_skips_.load(), static_cast<double>(skips_));
  }
}

void Tallies::write(Writer& out) const {
  if (type_ == Type::Cache) {
    out.put(hits_.load(), bloom_misses_.load(), misses_.load());
  } else {
    out.put(wrong_skips_.load(), skips_.load());
  }
  meter_.write(out);
}

void Tallies::read(Reader& in) {
  if (type_ == Type::Cache) {
    hits_ = in.get<uint64_t>();
    bloom_misses_ = in.get<uint64_t>();
    misses_ = in.get<uint64_t>();
  } else {
    wrong_skips_ = in.get<double>();
    skips_ = in.get<uint64_t>();
    expect_stored(std::isfinite(wrong_skips_) && wrong_skips_ >= 0, "an impossible tally");
  }
  meter_.read(in);
}

void Tallies::copy_from(const Tallies& other) {
  Writer out;
  other.write(out);
  Reader in(out.bytes());
  read(in);
}

}  // namespace bloomgauge
