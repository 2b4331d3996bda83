#pragma once

#include <cstdint>

#include "table/shape.h"

/// Probability maths, apart from bit handling. These functions predict; gauges never use them.
namespace bloomgauge {

/// No table is sized for a lower rate: 64 probes and 57-bit fingerprints end here.
constexpr double kLowestSizableRate = 1e-16;

/// How much more memory the speed of a blocked table is worth.
constexpr double kMostBlockOverhead = 1.25;

/// The mean false-positive rate with `keys` distinct random keys.
double expected_fp_rate(const Shape& shape, double keys);

/// Whether `keys` adds that each look new leave the rate within `fp_rate`, with a margin for
/// chance of about five standard deviations.
bool holds(const Shape& shape, uint64_t keys, double fp_rate);

/// How sure it must be that a table takes all its keys. One that another can follow may stop early.
enum class Fit { Certain, Likely };

/// The smallest shape that `holds`. A large Bloom filter is blocked, one cache line a key, unless
/// that costs over a quarter more memory, as it does outside about 1e-4 to 0.1. A small one is
/// blocked only for a Likely fit.
Shape shape_for(Kind kind, uint64_t keys, double fp_rate, Fit fit = Fit::Certain);

/// m = ceil(-n ln p / ln^2 2) and k = round(m/n ln 2), for Bloom and Counting. It has no margin:
/// about half of all key sets put it over `fp_rate` at capacity.
Shape textbook_shape(Kind kind, uint64_t keys, double fp_rate);

}  // namespace bloomgauge
