// A snapshot taken in pieces, while everything changes, loads to the state at its end.

#include <random>

#include "storage/exporter.h"
#include "support.h"

namespace bloomgauge {
namespace {

std::string export_while(const std::shared_ptr<Holder>& holder,
                         const std::function<void()>& change) {
  int pieces = 0;
  std::string bytes = export_bytes(holder, [&] {
    ++pieces;
    change();
  });
  EXPECT_GE(pieces, 3);
  return bytes;
}

class ChangingFilter : public testing::TestWithParam<Settings> {};

INSTANTIATE_TEST_SUITE_P(
    Snapshot, ChangingFilter,
    testing::Values(Settings{.capacity = 140'000, .fp_rate = 0.001},
                    Settings{.capacity = 100'000, .fp_rate = 1e-9},
                    Settings{.capacity = 140'000, .fp_rate = 0.001, .when_full = WhenFull::Rotate},
                    Settings{.capacity = 60'000, .fp_rate = 0.05, .kind = Kind::Counting},
                    Settings{.capacity = 130'000, .fp_rate = 0.05, .kind = Kind::Cuckoo},
                    Settings{.capacity = 60'000, .fp_rate = 0.05, .kind = Kind::Exact},
                    Settings{.capacity = 60'000,
                             .fp_rate = 0.05,
                             .kind = Kind::Exact,
                             .when_full = WhenFull::Rotate}));

TEST_P(ChangingFilter, IsExportedWhole) {
  Rig rig;
  const Settings& settings = GetParam();
  const auto filter = rig.filter(settings);
  uint64_t added = settings.capacity * 28 / 10;
  uint64_t removed = 0;
  add(*filter, numbered("key", 0, added));
  const std::string bytes = export_while(filter, [&] {
    add(*filter, numbered("key", added - 1000, settings.capacity / 10 + 1000));
    added += settings.capacity / 10;
    if (can_remove(settings.kind))
      remove(*filter, numbered("key", std::exchange(removed, removed + 3000), 3000));
  });
  const auto loaded = rig.load(bytes);
  const Strings probes = numbered("key", 0, added + 50'000);
  for (const bool is_last : {!can_remove(settings.kind), true}) {
    const Status a = filter->status();
    const Status b = loaded->status();
    EXPECT_EQ(std::tie(a.n, a.capacity, a.m, a.fill, a.estimated_fp_rate, a.distinct_keys),
              std::tie(b.n, b.capacity, b.m, b.fill, b.estimated_fp_rate, b.distinct_keys));
    ASSERT_TRUE(check(*loaded, probes) == check(*filter, probes));
    if (is_last) break;
    // The counts behind the answers must match too.
    for (Holder* each : {filter.get(), loaded.get()})
      remove(*each, numbered("key", removed, added - removed));
  }
}

class ChangingCache : public testing::TestWithParam<std::pair<Kind, double>> {};

INSTANTIATE_TEST_SUITE_P(Snapshot, ChangingCache,
                         testing::Values(std::pair(Kind::Bloom, 0.001),
                                         std::pair(Kind::Bloom, 1e-9),
                                         std::pair(Kind::Counting, 0.05),
                                         std::pair(Kind::Cuckoo, 0.05),
                                         std::pair(Kind::Exact, 0.05)));

TEST_P(ChangingCache, IsExportedWhole) {
  const auto [kind, fp_rate] = GetParam();
  Rig rig;
  const auto cache = rig.cache({.capacity = 30'000, .fp_rate = fp_rate, .kind = kind});
  uint64_t written = 25'000;
  put(*cache, numbered("key", 0, written), "the first value of each key");
  invalidate(*cache, numbered("key", 0, 1000));
  std::mt19937_64 random(1);
  const std::string bytes = export_while(cache, [&] {
    put(*cache, numbered("key", random() % written, 500), "another");
    put(*cache, numbered("key", std::exchange(written, written + 1500), 1500), "a new one");
    invalidate(*cache, numbered("key", random() % written, 500));
  });
  const auto loaded = rig.load(bytes, "c");
  const Strings probes = numbered("key", 0, written + 1000);
  const Strings expected = get(*cache, probes);
  const Strings results = get(*loaded, probes);
  for (size_t i = 0; i < probes.size(); ++i) {
    ASSERT_TRUE(results[i] == expected[i] ||
                !(results[i].starts_with("HIT") || expected[i].starts_with("HIT")))
        << i;
  }
  EXPECT_EQ(loaded->status().m, cache->status().m);
}

TEST(Snapshot, AReaderThatFallsBehindFailsAloneAndTheWritesGoOn) {
  Rig rig;
  const auto filter = rig.filter({.capacity = 1000, .fp_rate = 0.01});
  Budget buffers(kMiB);
  Exporter exporter(filter, buffers);
  for (uint64_t at = 0; at < 50'000; at += 1000) add(*filter, numbered("key", at, 1000));
  EXPECT_TRUE(mentions(refusal(Fault::Unavailable, [&] { exporter.read(); }), "behind"));
}

}  // namespace
}  // namespace bloomgauge
