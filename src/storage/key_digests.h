#pragma once

#include <algorithm>
#include <deque>
#include <numeric>
#include <vector>

#include "storage/skip_entry.h"

namespace bloomgauge {

/// A set of keys, as the digests that the skip log would have for them. Add them all, seal it, and
/// then ask. It never copies itself to grow, so its memory is known in advance.
class KeyDigests {
 public:
  /// Each key takes this much for each seed.
  static constexpr uint64_t kBytesEach = 9;

  void add(Keys keys, uint64_t seed) {
    for (const std::string_view key : keys) digests_.push_back(digest_of(hash_key(key, seed).low));
  }

  void seal() {
    std::sort(digests_.begin(), digests_.end());
    const size_t buckets = digests_.size() / 16 + 1;
    starts_.assign(buckets + 1, 0);
    for (const uint64_t digest : digests_) ++starts_[reduce(digest, buckets) + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  }

  bool contains(uint64_t digest) const {
    const size_t bucket = reduce(digest, starts_.size() - 1);
    return std::binary_search(digests_.begin() + starts_[bucket],
                              digests_.begin() + starts_[bucket + 1], digest);
  }

 private:
  std::deque<uint64_t> digests_;
  /// Where the digests of each equal range of values begin.
  std::vector<std::ptrdiff_t> starts_;
};

}  // namespace bloomgauge
