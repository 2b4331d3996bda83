#pragma once

#include <map>

#include "base/pages.h"
#include "table/table.h"

#ifdef HAS_BOOST_BLOOM
#include <boost/bloom.hpp>
#endif

/// Other Bloom filters, given the same hashes, prefetching and huge pages as our tables.
namespace bloomgauge::bench {

/// The design that RocksDB describes for its filters: 32 bits of the hash pick a block of 512 bits,
/// and each probe is the top nine bits of the other 32, multiplied on by the golden ratio.
/// RocksDB also has a lookup in AVX2, which this lacks.
class CacheLocalFilter {
 public:
  explicit CacheLocalFilter(uint64_t bits) : blocks_(bits / kBlockBits), pages_(bits / 8) {}

  void add(Hashes keys) {
    for (size_t i = 0; i < keys.size(); ++i) {
      uint64_t* block = fetch_ahead(keys, i);
      for_each_probe(keys[i], [&](uint32_t bit) { block[bit / 64] |= uint64_t{1} << bit % 64; });
    }
  }

  void check(Hashes keys, Marks seen) const {
    for (size_t i = 0; i < keys.size(); ++i) {
      const uint64_t* block = fetch_ahead(keys, i);
      uint64_t all = 1;
      for_each_probe(keys[i], [&](uint32_t bit) { all &= block[bit / 64] >> bit % 64; });
      seen[i] = static_cast<uint8_t>(all);
    }
  }

  uint64_t bits() const { return blocks_ * kBlockBits; }

 private:
  static constexpr int kProbes = 6;  // The best for about 10 bits a key.
  static constexpr size_t kAhead = 24;

  uint64_t* block_of(const Hash& key) const {
    return pages_.data<uint64_t>() + ((key.low >> 32) * blocks_ >> 32) * kBlockWords;
  }

  /// Returns the block of key `i`, and starts loading that of a later one.
  uint64_t* fetch_ahead(Hashes keys, size_t i) const {
    if (i + kAhead < keys.size()) __builtin_prefetch(block_of(keys[i + kAhead]));
    return block_of(keys[i]);
  }

  static void for_each_probe(const Hash& key, auto visit) {
    auto word = static_cast<uint32_t>(key.low);
    for (int probe = 0; probe < kProbes; ++probe, word *= 0x9e3779b9) visit(word >> (32 - 9));
  }

  uint64_t blocks_;
  Pages pages_;
};

#ifdef HAS_BOOST_BLOOM

template <class T>
struct PageAllocator {
  using value_type = T;

  T* allocate(size_t count) {
    Pages pages(count * sizeof(T));
    T* data = pages.data<T>();
    return live.emplace(data, std::move(pages)).first->first;
  }
  void deallocate(T* data, size_t /*count*/) { live.erase(data); }
  bool operator==(const PageAllocator&) const = default;

  static inline std::map<T*, Pages> live;
};

template <size_t kBlocks, class Subfilter>
class BoostFilter {
 public:
  explicit BoostFilter(uint64_t bits) : filter_(bits) {}

  void add(Hashes keys) { filter_.insert(keys.begin(), keys.end()); }

  void check(Hashes keys, Marks seen) const {
    auto answer = [next = seen.begin()](const Hash&, bool found) mutable { *next++ = found; };
    if constexpr (requires { filter_.may_contain(keys.begin(), keys.end(), answer); }) {
      filter_.may_contain(keys.begin(), keys.end(), answer);  // From Boost 1.90.
    } else {
      for (const Hash& key : keys) answer(key, filter_.may_contain(key));
    }
  }

  uint64_t bits() const { return filter_.capacity(); }

 private:
  struct LowHalf {
    using is_avalanching = std::true_type;
    size_t operator()(const Hash& key) const { return key.low; }
  };

  boost::bloom::filter<Hash, kBlocks, Subfilter, 0, LowHalf, PageAllocator<unsigned char>> filter_;
};

using BoostClassic = BoostFilter<7, boost::bloom::block<unsigned char, 1>>;
using BoostMultiblock32 = BoostFilter<1, boost::bloom::fast_multiblock32<8>>;
using BoostMultiblock64 = BoostFilter<1, boost::bloom::fast_multiblock64<8>>;

#endif

}  // namespace bloomgauge::bench
