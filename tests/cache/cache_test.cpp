#include <algorithm>
#include <thread>

#include "support.h"

namespace bloomgauge {
namespace {

uint64_t count_hits(Holder& cache, const Strings& keys) {
  const Strings results = get(cache, keys);
  return std::count_if(results.begin(), results.end(),
                       [](const std::string& r) { return r.starts_with("HIT"); });
}

class EveryKind : public testing::TestWithParam<Kind> {};

INSTANTIATE_TEST_SUITE_P(Cache, EveryKind,
                         testing::Values(Kind::Bloom, Kind::Counting, Kind::Cuckoo, Kind::Exact));

TEST_P(EveryKind, RebuildsAheadOfSaturationWhileKeysComeAndGo) {
  Rig rig;
  const auto cache = rig.cache({.capacity = 5000, .fp_rate = 0.01, .kind = GetParam()});
  for (uint64_t at = 0; at < 100'000; at += 100) {
    put(*cache, numbered("key", at, 100), "value");
    invalidate(*cache, numbered("key", at / 2, 50));
    const Status status = cache->status();
    ASSERT_LE(status.estimated_fp_rate, 0.01);
    ASSERT_LT(status.saturation(), 1);
  }
  EXPECT_EQ(count_hits(*cache, numbered("key", 50'000, 50'000)), 50'000U);
  EXPECT_EQ(count_hits(*cache, numbered("key", 0, 50'000)), 0U);
  invalidate(*cache, numbered("key", 50'000, 50'000));
  EXPECT_EQ(cache->status().fill == 0.0, can_remove(GetParam()));
}

TEST_P(EveryKind, ReadsAndWritesGoOnDuringRebuilds) {
  Rig rig(Rig::Storage::Disk);
  const auto cache = rig.cache({.capacity = 20'000, .fp_rate = 0.01, .kind = GetParam()});
  put(*cache, numbered("old", 0, 5000), "value");
  std::atomic<bool> rebuilding{true};
  const std::jthread rebuilder([&] {
    for (int i = 0; i < 10; ++i) rebuild(*cache);
    rebuilding = false;
  });
  uint64_t written = 0;
  for (; rebuilding && written < 200'000; written += 20) {
    put(*cache, numbered("new", written, 20), "value");
    invalidate(*cache, numbered("new", written, 5));
    ASSERT_EQ(count_hits(*cache, numbered("old", written % 4980, 20)), 20U);
  }
  EXPECT_EQ(count_hits(*cache, numbered("new", 0, written)), written / 4 * 3);
}

TEST_P(EveryKind, AFailingJournalLeavesEveryWriteUnapplied) {
  Rig rig;
  const auto cache =
      rig.cache({.capacity = 200, .fp_rate = 0.01, .kind = GetParam(), .max_bytes = 6000});
  const auto journal = std::make_shared<FlakyJournal>();
  cache->open(journal);
  put(*cache, numbered("key", 0, 100), "old");
  const Strings results = get(*cache, numbered("key", 0, 1000));
  journal->failing = true;
  refusal(Fault::NoRoom, [&] { put(*cache, numbered("key", 80, 90), "new"); });
  refusal(Fault::NoRoom, [&] { invalidate(*cache, numbered("key", 0, 50)); });
  refusal(Fault::NoRoom, [&] { rebuild(*cache); });
  EXPECT_EQ(get(*cache, numbered("key", 0, 1000)), results);
}

TEST(Cache, EvictionKeepsWhatIsUsed) {
  Rig rig;
  const auto cache = rig.cache({.capacity = 1000, .fp_rate = 0.01, .max_bytes = 100'000});
  const Strings hot = numbered("hot", 0, 200);
  put(*cache, hot, "value");
  for (uint64_t at = 0; at < 50'000; at += 100) {
    put(*cache, numbered("cold", at, 100), "value");
    ASSERT_EQ(count_hits(*cache, hot), hot.size());
  }
  const Status status = cache->status();
  EXPECT_NEAR(static_cast<double>(status.cache.value().bytes), 100'000 - 50, 50);
  EXPECT_EQ(status.events[Event::Eviction],
            static_cast<double>(50'200 - status.cache.value().entries));
  EXPECT_GT(status.events[Event::Rebuild], 10);
}

TEST(Cache, AtTheMemoryBoundItRefusesUnlessItMayEvict) {
  for (const uint64_t max_bytes : {uint64_t{0}, kGiB}) {
    Rig rig(Rig::Storage::None, 2 * kMiB);
    const auto cache = rig.cache({.capacity = 1000, .fp_rate = 0.01, .max_bytes = max_bytes});
    uint64_t written = 0;
    const auto flood = [&] {
      for (; written < 100'000; written += 100)
        put(*cache, numbered("key", written, 100), std::string(200, 'v'));
    };
    if (max_bytes != 0) {
      flood();
      EXPECT_EQ(count_hits(*cache, numbered("key", written - 100, 100)), 100U);
    } else {
      EXPECT_TRUE(mentions(refusal(Fault::NoRoom, flood), "--max-memory"));
      EXPECT_EQ(count_hits(*cache, numbered("key", 0, written + 100)), written);
    }
    EXPECT_LE(rig.memory.used(), rig.memory.limit() + 32 * kKiB);
  }
}

TEST(Cache, SurvivorsKeepTheirValuesAsMemoryShrinksAroundThem) {
  Rig rig;
  const auto cache = rig.cache({.capacity = 20'000, .fp_rate = 0.01});
  const uint64_t empty = cache->memory_bytes();
  const Strings keys = numbered("key", 0, 20'000);
  const auto value_of = [&](size_t i) { return keys[i] + std::string(i % 7 * 300, 'v'); };
  Strings leaving;
  for (size_t i = 0; i < keys.size(); ++i) {
    put(*cache, {keys[i], keys[i]}, value_of(i));
    if (i % 20 != 0) leaving.push_back(keys[i]);
  }
  const uint64_t full = cache->memory_bytes();
  invalidate(*cache, leaving);
  EXPECT_LT(cache->memory_bytes() - empty, (full - empty) / 15);
  const Strings results = get(*cache, keys);
  for (size_t i = 0; i < keys.size(); i += 20) ASSERT_EQ(results[i], "HIT " + value_of(i));
}

TEST(Cache, ASmallEntryCostsLittleMoreThanItsBytes) {
  Rig rig;
  const auto cache = rig.cache({.capacity = 100'000, .fp_rate = 0.01});
  put(*cache, numbered("fourteen-bytes", 100'000, 100'000), std::string(100, 'v'));
  EXPECT_LT(cache->memory_bytes() / 100'000, 160U);
}

TEST(Cache, ExpiredEntriesOfAnyCacheGiveWayBeforeLiveOnes) {
  Rig rig(Rig::Storage::None, 8 * kMiB);
  const std::string value(1000, 'v');
  const auto evicting = rig.cache({.capacity = 10'000, .fp_rate = 0.01, .max_bytes = kGiB});
  const auto other =
      rig.catalog
          ->create("d", {.type = Type::Cache, .capacity = 10'000, .fp_rate = 0.01}, IfPresent::Keep)
          .holder;
  put(*evicting, numbered("key", 0, 3000), value);
  put(*other, numbered("key", 0, 4000), value, kSecond);
  rig.clock.advance(2 * kSecond);
  rig.filter({.capacity = 2'000'000, .fp_rate = 0.01});
  EXPECT_EQ(count_hits(*evicting, numbered("key", 0, 3000)), 3000U);
  EXPECT_LE(rig.memory.used(), rig.memory.limit());
}

TEST(Cache, APutThatCanNeverFitEvictsNothing) {
  Rig rig(Rig::Storage::None, 4 * kMiB);
  const std::string value(1000, 'v');
  const auto cache = rig.cache({.capacity = 10'000, .fp_rate = 0.01, .max_bytes = kGiB});
  put(*cache, numbered("key", 0, 3000), value);
  refusal(Fault::NoRoom, [&] { put(*cache, numbered("more", 0, 4500), value); });
  EXPECT_EQ(count_hits(*cache, numbered("key", 0, 3000)), 3000U);
}

TEST(Cache, ItDoesNotTakeBackTheRoomThatItGaveUp) {
  Rig rig(Rig::Storage::None, 8 * kMiB);
  const std::string value(1000, 'v');
  const auto cache =
      rig.cache({.capacity = 10'000, .fp_rate = 0.01, .kind = Kind::Counting, .max_bytes = kGiB});
  const auto filter = rig.filter({.capacity = 10'000, .fp_rate = 0.0001});
  for (uint64_t at = 0; at < 10'000; at += 100) put(*cache, numbered("old", at, 100), value);
  const std::jthread putter([&](const std::stop_token& stop) {
    for (uint64_t at = 0; !stop.stop_requested(); at += 100)
      put(*cache, numbered("key", at, 100), value);
  });
  for (uint64_t at = 0; at < 500'000; at += 10'000) add(*filter, numbered("key", at, 10'000));
  EXPECT_LE(filter->status().generations, 7U);
}

TEST(Cache, WhatFittedTheBudgetLoadsWithinIt) {
  Rig rig(Rig::Storage::Disk, 8 * kMiB);
  const std::string value(1000, 'v');
  rig.cache({.capacity = 100'000, .fp_rate = 0.01, .max_bytes = 8 * kMiB});
  for (uint64_t at = 0; at < 10'000; at += 100) put(*rig.cache(), numbered("key", at, 100), value);
  rig.restart();
  EXPECT_EQ(count_hits(*rig.cache(), numbered("key", 9900, 100)), 100U);

  // Its journal now passes through a size that no longer fits beside the other's.
  invalidate(*rig.cache(), numbered("key", 0, 7000));
  rig.catalog->create("a", {.capacity = 2'500'000, .fp_rate = 0.01}, IfPresent::Keep);
  rig.restart();
  for (const auto& holder : rig.catalog->list()) EXPECT_EQ(holder->status().unavailable, "");
}

TEST(Cache, RejectCountsStaleKeysUntilARebuild) {
  Rig rig;
  const auto cache = rig.cache({.capacity = 10, .fp_rate = 0.001, .when_full = WhenFull::Reject});
  put(*cache, numbered("key", 0, 10), "value");
  put(*cache, numbered("key", 0, 10), "replaced");
  invalidate(*cache, numbered("key", 0, 5));
  EXPECT_TRUE(mentions(refusal(Fault::NoRoom, [&] { put(*cache, {"more"}, "value"); }), "5 stale"));
  rebuild(*cache);
  put(*cache, numbered("more", 0, 5), "value");
  EXPECT_EQ(cache->status().n, 10U);
}

}  // namespace
}  // namespace bloomgauge
