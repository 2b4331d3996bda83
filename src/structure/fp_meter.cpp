#include "structure/fp_meter.h"

#include <algorithm>
#include <cmath>

namespace bloomgauge {
namespace {

constexpr double kFewestTrials = 100;
/// The numbers of false positives that give the rate to within 10%, 5% and about 2%.
constexpr double kFairEvidence = 100;
constexpr double kGoodEvidence = 400;
constexpr double kAmpleEvidence = 2000;
constexpr double kWidestDrift = 2.2;
constexpr size_t kMostPeriods = 24;

/// Compares two rates by their odds, so that 99% and 99.99% differ as much as 1% and 0.01% do.
bool alike(double left, double right) {
  const auto [low, high] = std::minmax(left, right);
  return high * (1 - low) <= low * (1 - high) * 1.05;
}

double trials(const FpMeter::Counts& counts) {
  return counts.false_positives + counts.true_negatives;
}

void operator+=(FpMeter::Counts& total, const FpMeter::Counts& more) {
  total.false_positives += more.false_positives;
  total.true_negatives += more.true_negatives;
}

/// The mean of two rates, each weighted by its trials.
double pooled(double rate, double weight, double other_rate, double other_weight) {
  return other_weight > 0 ? rate + (other_rate - rate) * other_weight / (weight + other_weight)
                          : rate;
}

}  // namespace

Measurement measure(double false_positives, double true_negatives, double counting_error) {
  constexpr double kZ = 1.96;
  const double rate = false_positives / (false_positives + true_negatives);
  // An error in the two counts widens the interval as fewer trials would.
  const double inverse_trials =
      1 / (false_positives + true_negatives) + rate * (1 - rate) * counting_error * counting_error;
  const double pull = kZ * kZ * inverse_trials;
  // Without half a trial's allowance for whole counts, a rare event's coverage falls to 84%.
  const auto bound = [&](double side) {
    const double p = std::clamp(rate + side * 0.5 / (false_positives + true_negatives), 0.0, 1.0);
    return (p + pull / 2 + side * std::sqrt(pull * (p * (1 - p) + pull / 4))) / (1 + pull);
  };
  return {rate, false_positives == 0 ? 0 : std::clamp(bound(-1), 0.0, rate),
          true_negatives == 0 ? 1 : std::clamp(bound(1), rate, 1.0),
          static_cast<uint64_t>(std::llround(false_positives)),
          static_cast<uint64_t>(std::llround(true_negatives))};
}

FpMeter::Counts FpMeter::observe(const Evidence& evidence, double estimated, double after,
                                 Millis now) {
  if (evidence.false_positives.empty() && evidence.true_negatives.empty()) return {};
  const MutexLock lock(mutex_);
  if (!counting_ || !alike(periods_.back().estimated, estimated) ||
      now - periods_.back().began > kHour || false_positives_.estimate() >= kAmpleEvidence) {
    begin_period(estimated, now);
  }
  false_positives_.add(evidence.false_positives);
  true_negatives_.add(evidence.true_negatives);
  Period& period = periods_.back();
  const Counts earlier =
      std::exchange(period.counts, {false_positives_.estimate(), true_negatives_.estimate()});
  period.estimated =
      pooled(period.estimated, trials(earlier), estimated, trials(period.counts) - trials(earlier));
  period.ended = now;
  period.steady = period.steady && period.estimated == after;
  return {period.counts.false_positives - earlier.false_positives,
          period.counts.true_negatives - earlier.true_negatives};
}

void FpMeter::begin_period(double estimated, Millis now) {
  std::erase_if(periods_, [now](const Period& period) { return now - period.ended > kHour; });
  if (periods_.size() >= kMostPeriods) {
    // The two neighbours in the older half that have the fewest trials are joined.
    const auto pair_trials = [this](size_t i) REQUIRES(mutex_) {
      return trials(periods_[i].counts) + trials(periods_[i + 1].counts);
    };
    size_t smallest = 0;
    for (size_t i = 1; i < periods_.size() / 2; ++i) {
      if (pair_trials(i) < pair_trials(smallest)) smallest = i;
    }
    Period& kept = periods_[smallest];
    const Period& next = periods_[smallest + 1];
    kept.estimated =
        pooled(kept.estimated, trials(kept.counts), next.estimated, trials(next.counts));
    kept.counts += next.counts;
    periods_.erase(periods_.begin() + static_cast<ptrdiff_t>(smallest) + 1);
  }
  periods_.push_back({.estimated = estimated, .began = now});
  false_positives_ = DistinctCounter(kPrecision);
  true_negatives_ = DistinctCounter(kPrecision);
  counting_ = true;
}

std::optional<Measurement> FpMeter::read(double estimated_now, Millis now) const {
  const MutexLock lock(mutex_);
  Counts total;
  double estimated_then = 0;
  for (auto period = periods_.rbegin(); period != periods_.rend(); ++period) {
    const bool enough = total.false_positives >= kFairEvidence ||
                        (periods_.back().steady && trials(total) >= kFewestTrials);
    // Evidence from when the filter was far emptier, or far fuller as before a rotate, says nothing
    // of now. A rotating filter's whole cycle, from half its target to all of it, does count.
    const bool outdated =
        period->estimated * kWidestDrift < estimated_now ||
        (period->estimated > estimated_now * kWidestDrift && period->counts.false_positives > 0);
    if (now - period->ended > kHour || total.false_positives >= kGoodEvidence || outdated ||
        (enough && !alike(period->estimated, estimated_now))) {
      break;
    }
    estimated_then =
        pooled(estimated_then, trials(total), period->estimated, trials(period->counts));
    total += period->counts;
  }
  if (trials(total) < kFewestTrials) return std::nullopt;
  Measurement measured =
      measure(total.false_positives, total.true_negatives,
              std::hypot(DistinctCounter::error_at(kPrecision, total.false_positives),
                         DistinctCounter::error_at(kPrecision, total.true_negatives)));
  const double drift = estimated_then > 0 ? estimated_now / estimated_then : 1;
  measured.low *= std::min(1.0, drift);
  measured.high = std::min(1.0, measured.high * std::max(1.0, drift));
  return measured;
}

uint64_t FpMeter::bytes() const {
  const MutexLock lock(mutex_);
  return false_positives_.bytes() + true_negatives_.bytes();
}

void FpMeter::write(Writer& out) const {
  const MutexLock lock(mutex_);
  out.put(static_cast<uint32_t>(periods_.size()));
  for (const Period& p : periods_) {
    out.put(p.counts.false_positives, p.counts.true_negatives, p.estimated, p.ended, p.steady);
  }
}

void FpMeter::read(Reader& in) {
  const MutexLock lock(mutex_);
  const auto count = in.get<uint32_t>();
  expect_stored(count <= kMostPeriods, "too many measuring periods");
  periods_.assign(count, {});
  counting_ = false;
  for (Period& p : periods_) {
    in.into(p.counts.false_positives, p.counts.true_negatives, p.estimated, p.ended, p.steady);
    expect_stored(p.counts.false_positives >= 0 && p.counts.true_negatives >= 0 &&
                      trials(p.counts) < 1e17 && p.ended >= 0,
                  "an impossible measuring period");
  }
}

}  // namespace bloomgauge
