#include "engine/filter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bloomgauge {

void Filter::report(const Batch& batch, const Findings& findings, size_t start, size_t end,
                    double fp_rate, SkipLogging logging) const {
  const auto part = [&](auto all) { return all.empty() ? all : all.subspan(start, end - start); };
  const std::span<const uint8_t> seen = part(findings.seen);
  const size_t skips = std::accumulate(seen.begin(), seen.end(), uint32_t{0});
  const size_t unseen = seen.size() - skips;
  count(Event::Seen, skips);
  count(Event::Unseen, unseen);
  // Each "not seen" was certainly a new key, and for each of those p/(1-p) more were skipped. Once
  // hardly any key reads as new, all that is left to say is that most skips may be wrong.
  constexpr double kHopeless = 0.99;
  const double wrong = fp_rate < kHopeless ? static_cast<double>(unseen) * fp_rate / (1 - fp_rate)
                                           : static_cast<double>(skips) * fp_rate;
  if (wrong != 0) wrong_skips_ += wrong;
  tallies_changed();
  if (skips == 0) return;
  skips_ += skips;
  const bool logged =
      batch.context.empty() ? logging == SkipLogging::All : logging != SkipLogging::Off;
  if (logged && batch.log_skips && environment_.skips != nullptr) {
    environment_.skips->record({name(), now(), fp_rate, batch.context, batch.traceparent,
                                part(batch.keys), part(findings.hashes), seen, skips,
                                part(findings.verdicts)});
  }
}

void Filter::require_removal(Kind kind) const {
  if (!can_remove(kind)) {
    throw Error(Fault::Conflict,
                "filter {} is of kind bloom, whose bits are shared between keys, so it cannot "
                "remove; start afresh with PUT, ?reset=true and kind counting, cuckoo or exact",
                name());
  }
}

double Filter::expected_wrong_skips() const {
  return std::min(wrong_skips_.load(), static_cast<double>(skips_));
}

void Filter::write_skip_tallies(Writer& out) const { out.put(wrong_skips_.load(), skips_.load()); }

void Filter::read_skip_tallies(Reader& in) {
  wrong_skips_ = in.get<double>();
  skips_ = in.get<uint64_t>();
  expect_stored(std::isfinite(wrong_skips_) && wrong_skips_ >= 0, "an impossible tally");
}

}  // namespace bloomgauge
