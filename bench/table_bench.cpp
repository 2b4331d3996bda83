// The bare tables beside other Bloom filters, on keys hashed ahead. Each rival is sized to measure
// the same false-positive rate as our Bloom table. Our adds do more than theirs: they say whether
// each key was new, and keep the table's exact rate.

#include <algorithm>

#include "rival_filters.h"
#include "table/sizing.h"
#include "workload.h"

namespace bloomgauge::bench {
namespace {

constexpr uint64_t kAbsentKeys = 2'000'000;

std::vector<Hash> hash_batches(uint64_t count, auto keys_of_batch) {
  KeyMaker keys;
  std::vector<Hash> hashes;
  for (uint64_t batch = 0; batch < count / kBatch; ++batch) {
    const BatchVector<Hash> more = hash_keys(keys_of_batch(keys, batch), kDefaultSeed);
    hashes.insert(hashes.end(), more.begin(), more.end());
  }
  return hashes;
}

/// The kKeys that are added, and then kAbsentKeys that never are.
Hashes in_order() {
  static const auto hashes = hash_batches(kKeys + kAbsentKeys, [](KeyMaker& keys, uint64_t batch) {
    return keys.in_order(batch * kBatch);
  });
  return hashes;
}

Hashes half_present() {
  static const auto hashes =
      hash_batches(kKeys, [](KeyMaker& keys, uint64_t batch) { return keys.half_present(batch); });
  return hashes;
}

class OurTable {
 public:
  explicit OurTable(Kind kind) : table_(Table::make(shape_for(kind, kKeys, kFpRate))) {}

  void add(Hashes keys) {
    seen_.assign(keys.size(), 0);
    receipts_.resize(keys.size());
    table_->insert(keys, seen_, receipts_, {});
  }
  void check(Hashes keys, Marks seen) const {
    std::ranges::fill(seen, 0);
    table_->find(keys, seen, 1);
  }
  uint64_t bits() const { return table_->bytes() * 8; }

 private:
  std::unique_ptr<Table> table_;
  std::vector<uint8_t> seen_;
  std::vector<Receipt> receipts_;
};

auto holding(auto filter, uint64_t keys) {
  for (uint64_t first = 0; first < keys; first += kBatch)
    filter.add(in_order().subspan(first, kBatch));
  return filter;
}

double share_seen(const auto& filter, Hashes keys) {
  std::vector<uint8_t> seen(keys.size());
  filter.check(keys, seen);
  return static_cast<double>(std::ranges::count(seen, 1)) / static_cast<double>(keys.size());
}

double measured_fp_rate(const auto& filter) {
  return share_seen(filter, in_order().last(kAbsentKeys));
}

/// By bisection, on filters of a tenth of the size.
template <class Rival>
double bits_a_key_to_match() {
  constexpr uint64_t kSample = kKeys / 10;
  static const double kOurs = measured_fp_rate(holding(OurTable(Kind::Bloom), kKeys));
  double low = 8;
  double high = 16;
  while (high - low > 0.01) {
    const double middle = (low + high) / 2;
    const auto rival = holding(Rival(static_cast<uint64_t>(middle * kSample)), kSample);
    (measured_fp_rate(rival) > kOurs ? low : high) = middle;
  }
  return high;
}

template <class Rival>
Rival rival() {
  static const double kBitsAKey = bits_a_key_to_match<Rival>();
  return Rival(static_cast<uint64_t>(kBitsAKey * kKeys));
}

template <Kind kKind>
OurTable ours() {
  return OurTable(kKind);
}

/// Calls `work` with each batch of `keys`, timed. The filter is then full, and is described.
void time_batches(benchmark::State& state, const auto& filter, Hashes keys, auto work) {
  for ([[maybe_unused]] auto iteration : state) {
    work(keys.first(kBatch));
    keys = keys.subspan(kBatch);
    benchmark::ClobberMemory();
  }
  count_keys(state);
  state.counters["fp_percent"] = 100 * measured_fp_rate(filter);
  state.counters["bits_a_key"] = static_cast<double>(filter.bits()) / kKeys;
  if (share_seen(filter, in_order().first(kKeys)) != 1) state.SkipWithError("a key was lost");
}

template <auto kMake>
void add(benchmark::State& state) {
  auto filter = kMake();
  time_batches(state, filter, in_order(), [&](Hashes keys) { filter.add(keys); });
}

template <auto kMake>
void check(benchmark::State& state) {
  const auto filter = holding(kMake(), kKeys);
  std::vector<uint8_t> seen(kBatch);
  benchmark::DoNotOptimize(seen.data());
  time_batches(state, filter, half_present(), [&](Hashes keys) { filter.check(keys, seen); });
}

#define COMPARE(name, make)                                                      \
  BENCHMARK(check<make>)->Name("table/check/" name)->Iterations(kKeys / kBatch); \
  BENCHMARK(add<make>)->Name("table/add/" name)->Iterations(kKeys / kBatch)

COMPARE("bloom", ours<Kind::Bloom>);
COMPARE("rocksdb_style", rival<CacheLocalFilter>);
#ifdef HAS_BOOST_BLOOM
COMPARE("boost_classic", rival<BoostClassic>);
COMPARE("boost_multiblock32", rival<BoostMultiblock32>);
COMPARE("boost_multiblock64", rival<BoostMultiblock64>);
#endif
COMPARE("counting", ours<Kind::Counting>);
COMPARE("cuckoo", ours<Kind::Cuckoo>);
COMPARE("exact", ours<Kind::Exact>);

}  // namespace
}  // namespace bloomgauge::bench
