// The false-positive target, the gauges and the memory, at every load.

#include <cmath>
#include <tuple>

#include "filter/policy.h"
#include "support.h"
#include "table/sizing.h"

namespace bloomgauge {
namespace {

class UpToAHundredfold : public testing::TestWithParam<std::tuple<WhenFull, uint64_t, double>> {};

INSTANTIATE_TEST_SUITE_P(Accuracy, UpToAHundredfold,
                         testing::Combine(testing::Values(WhenFull::Grow, WhenFull::Rotate),
                                          testing::Values(1, 3, 100, 2000),
                                          testing::Values(0.25, 0.01, 1e-6, 1e-12)));

TEST_P(UpToAHundredfold, TheTargetHoldsAndNoPromisedKeyIsMissed) {
  const auto [when_full, capacity, target] = GetParam();
  Rig rig;
  const auto filter = rig.filter({.capacity = capacity, .fp_rate = target, .when_full = when_full});
  const Strings keys = numbered("key", 0, capacity * 100);
  const std::vector<std::string_view> views = views_of(keys);
  const Strings absent = numbered("absent", 0, 50'000);
  const uint64_t step = capacity / 7 + 1;
  for (uint64_t added = 0, next_probe = 1; added < keys.size();) {
    const Keys batch = Keys(views).subspan(added, std::min(step, keys.size() - added));
    add(*filter, {batch});
    added += batch.size();
    const double estimate = filter->status().estimated_fp_rate.value();
    ASSERT_LE(estimate, target) << added;
    const uint64_t recent = std::min(added, capacity);
    ASSERT_EQ(count_seen(check(*filter, {Keys(views).subspan(added - recent, recent)})), recent);
    if (added < next_probe) continue;
    next_probe = added * 3 / 2 + 1;
    const uint64_t wrong = count_seen(check(*filter, absent));
    const double expected = estimate * static_cast<double>(absent.size());
    ASSERT_NEAR(static_cast<double>(wrong), expected, 5 * std::sqrt(expected) + 2) << added;
  }
  const Status status = filter->status();
  if (when_full == WhenFull::Grow) {
    EXPECT_EQ(count_seen(check(*filter, keys)), keys.size());
  } else {
    EXPECT_LE(status.generations, 2U);
  }
  const auto truth = static_cast<double>(keys.size());
  EXPECT_NEAR(static_cast<double>(status.distinct_keys.value()), truth, truth * 0.02);
}

TEST(Accuracy, KeysChosenToSetTheMostBitsCannotBreakTheTarget) {
  for (const WhenFull when_full : {WhenFull::Grow, WhenFull::Rotate}) {
    Rig rig;
    const Settings settings{.capacity = 140'000, .fp_rate = 0.01, .when_full = when_full};
    const auto filter = rig.filter(settings);
    Strings piled;  // All in a twentieth of the first table's blocks.
    for (std::string& key : numbered("key", 0, 1'000'000)) {
      if (reduce(scramble(hash_key(key, kDefaultSeed).low), 20) == 0)
        piled.push_back(std::move(key));
    }
    add(*filter, piled);
    EXPECT_EQ(filter->status().generations, 2U);
    EXPECT_EQ(count_seen(check(*filter, piled)), piled.size());
    EXPECT_TRUE(
        within_rate(count_seen(check(*filter, numbered("absent", 0, 200'000))), 200'000, 0.01));
  }
}

TEST(Accuracy, NIsWithinThreePercentAtAnyOverload) {
  for (const Kind kind : {Kind::Bloom, Kind::Counting}) {
    Rig rig;
    const auto filter = rig.filter(
        {.capacity = 5000, .fp_rate = 0.01, .kind = kind, .when_full = WhenFull::Saturate});
    for (uint64_t added = 0; added < 500'000;) {
      const Strings keys = numbered("key", added, added / 3 + 1);
      add(*filter, keys);
      add(*filter, keys);
      added += keys.size();
      const auto truth = static_cast<double>(added);
      ASSERT_NEAR(static_cast<double>(filter->status().n), truth, added < 1000 ? 0 : truth * 0.03);
    }
  }
}

TEST(Accuracy, NFollowsRemovalsAcrossGenerations) {
  for (const Kind kind : {Kind::Counting, Kind::Cuckoo, Kind::Exact}) {
    for (const double target : {0.25, 0.001}) {
      Rig rig;
      const auto filter = rig.filter({.capacity = 3000, .fp_rate = target, .kind = kind});
      add(*filter, numbered("key", 0, 60'000));
      EXPECT_NEAR(static_cast<double>(filter->status().n), 60'000, 1800) << name_of(kind) << target;
      remove(*filter, numbered("key", 0, 40'000));
      EXPECT_NEAR(static_cast<double>(filter->status().n), 20'000, 600) << name_of(kind) << target;
    }
  }
}

Generations after_adding(const Settings& settings, uint64_t keys) {
  const Policy policy(settings, 0);
  for (Generations list = policy.first();; list = policy.after_full(list)) {
    Generation& newest = list.back();
    newest.keys = std::min(keys, newest.capacity);
    newest.fp_rate = expected_fp_rate(newest.shape, static_cast<double>(newest.keys));
    if ((keys -= newest.keys) == 0) return list;
  }
}

double bits_per_key(Settings settings, WhenFull when_full, uint64_t load) {
  settings.when_full = when_full;
  double bits = 0;
  for (const Generation& generation : after_adding(settings, settings.capacity * load)) {
    bits += 8 * static_cast<double>(generation.shape.bytes());
  }
  return bits / static_cast<double>(settings.capacity);
}

TEST(Accuracy, TheTightestTargetLastsFromOneKeyToTenBillion) {
  const Generations list = after_adding({.capacity = 1, .fp_rate = kLowestFpRate}, 10'000'000'000);
  EXPECT_LE(combined_fp_rate(list), kLowestFpRate);
}

TEST(Memory, StaysCloseToTheTextbookAndToRedisBloom) {
  constexpr double kTextbook = 9.585;
  constexpr double kRedisBloomNew = 11.03;
  constexpr double kRedisBloomAfterHundredfold = 2327;
  for (uint64_t capacity = 1000; capacity < 2'000'000'000; capacity += capacity / 16) {
    const Settings settings{.capacity = capacity, .fp_rate = 0.01};
    ASSERT_LE(bits_per_key(settings, WhenFull::Reject, 1), 1.1 * kTextbook) << capacity;
    ASSERT_LE(bits_per_key(settings, WhenFull::Rotate, 10), 2.5 * kTextbook) << capacity;
    ASSERT_LE(bits_per_key(settings, WhenFull::Grow, 1), 1.1 * kRedisBloomNew) << capacity;
    ASSERT_LE(bits_per_key(settings, WhenFull::Grow, 100), 1.1 * kRedisBloomAfterHundredfold)
        << capacity;
  }
}

TEST(Memory, ASmallFilterThatGrowsIsBlockedAndStillTakesItsWholeCapacity) {
  for (const uint64_t capacity : {1000U, 3000U}) {
    EXPECT_EQ(after_adding({.capacity = capacity, .fp_rate = 0.01}, 1).front().shape.layout,
              Layout::Blocked);
    const Strings keys = numbered("key", 0, capacity);
    for (uint64_t seed = 0; seed < 200; ++seed) {
      Rig rig;
      const auto filter = rig.filter({.capacity = capacity, .fp_rate = 0.01, .seed = seed});
      add(*filter, keys);
      ASSERT_EQ(filter->status().generations, 1U) << capacity << " " << seed;
    }
  }
}

TEST(Memory, AFilterGrownFromAHundredKeysToTenMillionIsSmallAndBlocked) {
  const Settings settings{.capacity = 100, .fp_rate = 0.01};
  EXPECT_LE(bits_per_key(settings, WhenFull::Grow, 100'000), 24 * 100'000);
  const Generations list = after_adding(settings, 10'000'000);
  EXPECT_LE(list.size(), 15U);
  for (const Generation& generation : list) EXPECT_EQ(generation.shape.layout, Layout::Blocked);
}

TEST(Memory, CuckooIsSmallerThanCountingAndCloseToBloom) {
  for (const uint64_t capacity : {1000U, 100'000U, 10'000'000U}) {
    for (const WhenFull when_full : {WhenFull::Grow, WhenFull::Reject}) {
      const auto bits = [&](Kind kind) {
        return bits_per_key({.capacity = capacity, .fp_rate = 0.001, .kind = kind}, when_full, 1);
      };
      EXPECT_LT(bits(Kind::Cuckoo), bits(Kind::Counting));
      EXPECT_LT(bits(Kind::Cuckoo), 1.1 * std::min(14.38, bits(Kind::Bloom)));
    }
  }
}

}  // namespace
}  // namespace bloomgauge
