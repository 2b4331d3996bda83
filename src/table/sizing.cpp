#include "table/sizing.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace bloomgauge {
namespace {

/// Below this there are so few blocks that they fill unevenly, and may not hold all their keys.
constexpr uint64_t kFewestKeysForBlocks = 131072;
/// In a smaller table, speed is worth more than the few kilobytes that this costs.
constexpr double kMostSmallBlockOverhead = 2;
/// Buckets of four take keys up to about 97%, but the last points cost long walks.
constexpr double kCuckooLoad = 0.93;
/// Fewer bits offer too few second buckets to reach that load.
constexpr uint32_t kNarrowestFingerprint = 7;

uint32_t clamp_probes(double probes) {
  return static_cast<uint32_t>(std::clamp<double>(std::round(probes), 1, kMostProbes));
}

Layout scattered_layout(Kind kind) {
  return kind == Kind::Counting ? Layout::Counting : Layout::Classic;
}

/// The mean of (1 - (63/64)^j)^8 over a Poisson number j of keys, by the binomial theorem.
double blocked_fp_rate(double keys_per_block) {
  double rate = 0;
  double coefficient = 1;
  for (uint32_t i = 0; i <= kBlockWords; ++i) {
    rate += coefficient * std::exp(-keys_per_block * (1 - std::pow(63.0 / 64, i)));
    coefficient *= -static_cast<double>(kBlockWords - i) / (i + 1);
  }
  return std::max(rate, 0.0);
}

/// The fewest cells, in multiples of `step`, with which `shape` holds.
Shape smallest(Shape shape, uint64_t step, uint64_t keys, double fp_rate) {
  const auto enough = [&](uint64_t steps) {
    shape.cells = steps * step;
    return holds(shape, keys, fp_rate);
  };
  uint64_t low = 0;
  uint64_t high = keys / step + 1;
  while (!enough(high)) low = std::exchange(high, high * 2);
  while (high - low > 1) {
    const uint64_t middle = low + (high - low) / 2;
    (enough(middle) ? high : low) = middle;
  }
  shape.cells = high * step;
  return shape;
}

Shape cuckoo_shape(uint64_t keys, double fp_rate) {
  const auto buckets =
      static_cast<uint64_t>(std::ceil(static_cast<double>(keys) / kCuckooLoad / kBucketSlots));
  Shape shape{Layout::Cuckoo, buckets * kBucketSlots, kNarrowestFingerprint};
  const uint64_t segments = shape.segments();
  shape.cells = (buckets + segments - 1) / segments * segments * kBucketSlots;
  while (shape.k < kWidestFingerprint && !holds(shape, keys, fp_rate)) ++shape.k;
  return shape;
}

}  // namespace

double expected_fp_rate(const Shape& shape, double keys) {
  const auto cells = static_cast<double>(shape.cells);
  switch (shape.layout) {
    case Layout::Blocked:
      return blocked_fp_rate(keys * kBlockBits / cells);
    case Layout::Cuckoo:  // Each entry answers for two of all the (bucket, fingerprint) pairs.
      return std::min(1.0, 2 * keys * kBucketSlots / cells / (std::exp2(shape.k) - 1));
    case Layout::Exact:
      return 0;
    default:
      return std::pow(-std::expm1(-keys * shape.k / cells), shape.k);
  }
}

bool holds(const Shape& shape, uint64_t keys, double fp_rate) {
  const auto cells = static_cast<double>(shape.cells);
  const auto count = static_cast<double>(keys);
  // An add that looks seen is not counted, so `keys` counted ones stand for this many draws.
  const double draws = count * -std::log1p(-fp_rate) / fp_rate;
  switch (shape.layout) {
    case Layout::Blocked:
      return expected_fp_rate(shape, draws) * (1 + 3 / std::sqrt(cells / kBlockBits)) <= fp_rate;
    case Layout::Cuckoo:
    case Layout::Exact:
      return keys <= shape.cells && expected_fp_rate(shape, count) <= fp_rate;
    case Layout::Sharded:  // It takes no keys.
      return false;
    default: {
      const double load = draws * shape.k / cells;
      const double empty = std::exp(-load);
      const double deviation = std::sqrt(std::max(0.0, cells * empty * (1 - (1 + load) * empty)));
      const double set = std::min(count * shape.k, cells * (1 - empty) + 5 * deviation + 1);
      return std::pow(set / cells, shape.k) <= fp_rate;
    }
  }
}

Shape shape_for(Kind kind, uint64_t keys, double fp_rate, Fit fit) {
  if (kind == Kind::Exact) return {Layout::Exact, keys, 1};
  if (kind == Kind::Cuckoo) return cuckoo_shape(keys, fp_rate);
  const Shape scattered =
      smallest({scattered_layout(kind), 0, clamp_probes(-std::log2(fp_rate))}, 1, keys, fp_rate);
  const bool is_small = keys < kFewestKeysForBlocks;
  if (kind == Kind::Counting || (is_small && fit == Fit::Certain)) return scattered;
  const double overhead = is_small ? kMostSmallBlockOverhead : kMostBlockOverhead;
  const auto most_blocks =
      static_cast<uint64_t>(static_cast<double>(scattered.cells) * overhead / kBlockBits) +
      (is_small ? 1 : 0);
  const Shape blocked{Layout::Blocked, most_blocks * kBlockBits, kBlockWords};
  return holds(blocked, keys, fp_rate) ? smallest(blocked, kBlockBits, keys, fp_rate) : scattered;
}

Shape textbook_shape(Kind kind, uint64_t keys, double fp_rate) {
  using std::numbers::ln2;
  const auto count = static_cast<double>(keys);
  const double cells = std::max(1.0, std::ceil(-count * std::log(fp_rate) / (ln2 * ln2)));
  return {scattered_layout(kind), static_cast<uint64_t>(cells), clamp_probes(cells / count * ln2)};
}

}  // namespace bloomgauge
