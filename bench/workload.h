#pragma once

#include <benchmark/benchmark.h>

#include <cstring>
#include <string>
#include <vector>

#include "base/hash.h"

/// The work that every microbenchmark does: batches of 20-byte keys on a filter of 10M at 1%.
namespace bloomgauge::bench {

constexpr uint64_t kKeys = 10'000'000;
constexpr uint64_t kBatch = 1000;
constexpr double kFpRate = 0.01;

/// Makes a batch of keys at the cost of one store each.
class KeyMaker {
 public:
  KeyMaker() : text_(kBatch * kKeySize, 'k') {
    for (size_t i = 0; i < kBatch; ++i) keys_.emplace_back(&text_[i * kKeySize], kKeySize);
  }
  KeyMaker(const KeyMaker&) = delete;

  Keys in_order(uint64_t first) {
    return numbered([&] { return first++; });
  }
  /// Half of them are among the first kKeys. A given `stream` always gives the same keys.
  Keys half_present(uint64_t stream) {
    uint64_t draw = stream * kBatch;
    return numbered([&] { return reduce(scramble(scramble(++draw * kGoldenRatio)), 2 * kKeys); });
  }

 private:
  static constexpr size_t kKeySize = 20;

  Keys numbered(auto next_number) {
    for (size_t i = 0; i < kBatch; ++i) {
      const uint64_t number = next_number();
      std::memcpy(&text_[i * kKeySize], &number, sizeof number);
    }
    return keys_;
  }

  std::string text_;
  std::vector<std::string_view> keys_;
};

/// An iteration is one batch.
inline void count_keys(benchmark::State& state) {
  state.SetItemsProcessed(state.iterations() * static_cast<int64_t>(kBatch));
}

}  // namespace bloomgauge::bench
