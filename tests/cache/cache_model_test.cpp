// Random steps on a cache of every kind and policy, against a map.

#include <map>
#include <random>

#include "support.h"

namespace bloomgauge {
namespace {

class CacheModel : public testing::TestWithParam<std::pair<Kind, WhenFull>> {
 protected:
  void run(uint64_t seed) {
    random_.seed(seed);
    settings_ = {.type = Type::Cache,
                 .capacity = 1 + below(100),
                 .fp_rate = seed % 2 == 0 ? 0.2 : 0.01,
                 .kind = GetParam().first,
                 .when_full = GetParam().second,
                 .max_bytes = seed % 3 == 2 ? 6000U : 0U};
    values_.clear();
    expected_ = {};
    rig_.cache(settings_);
    for (int step = 0; step < 200 && !HasFailure(); ++step) {
      SCOPED_TRACE(fmt::format("seed {} step {}", seed, step));
      take_step();
      verify();
    }
  }

 private:
  struct Value {
    std::string text;
    Millis expires_at;
  };

  uint64_t below(uint64_t limit) { return random_() % limit; }

  Strings random_keys() {
    Strings keys(1 + below(below(10) == 0 ? 40 : 5));
    for (std::string& key : keys) key = all_keys_[below(all_keys_.size())];
    return keys;
  }

  void take_step() {
    const uint64_t dice = below(100);
    if (dice < 50) return put_keys();
    if (dice < 70) {
      const Strings keys = random_keys();
      invalidate(*rig_.cache(), keys);
      for (const std::string& key : keys) values_.erase(key);
    } else if (dice < 82) {
      rig_.clock.advance(static_cast<Millis>(below(20 * kSecond)));
      std::erase_if(values_,
                    [&](const auto& entry) { return entry.second.expires_at <= rig_.clock.now(); });
      if (below(2) == 0) rig_.catalog->maintain();
    } else if (dice < 86) {
      EXPECT_EQ(rebuild(*rig_.cache()), values_.size());
      EXPECT_EQ(rig_.cache()->status().n, values_.size());
    } else if (dice < 90) {
      resize();
    } else if (dice < 94) {
      rig_.disk->compact_all();
    } else {
      const Status before = rig_.cache()->status();
      rig_.restart();
      const Status after = rig_.cache()->status();
      EXPECT_EQ(std::tie(after.n, after.capacity, after.m, after.distinct_keys),
                std::tie(before.n, before.capacity, before.m, before.distinct_keys));
      EXPECT_TRUE(after.fill == before.fill || can_remove(settings_.kind));
    }
  }

  void put_keys() {
    const Strings keys = random_keys();
    const std::string value(below(30), static_cast<char>('a' + below(26)));
    const Millis ttl = below(3) == 0 ? 30 * kSecond : 0;
    try {
      put(*rig_.cache(), keys, value, ttl);
    } catch (const Error& error) {
      EXPECT_EQ(settings_.when_full, WhenFull::Reject) << error.what();
      return;
    }
    for (const std::string& key : keys)
      values_[key] = {value, ttl != 0 ? rig_.clock.now() + ttl : kNever};
    for (const std::string& result : look_up(keys)) EXPECT_EQ(result, "HIT " + value);
  }

  void resize() {
    const uint64_t capacity = 1 + below(300);
    try {
      patch(*rig_.cache(), [&](Settings& settings) { settings.capacity = capacity; });
      settings_.capacity = capacity;
    } catch (const Error& error) {
      EXPECT_LT(capacity, values_.size()) << error.what();
    }
    EXPECT_TRUE(rig_.cache()->status().settings == settings_);
  }

  Strings look_up(const Strings& keys) {
    Strings results = get(*rig_.cache(), keys);
    for (const std::string& result : results) {
      if (result == "BLOOM_MISS") ++expected_.bloom_misses;
      if (result == "MISS_BLOOM_FP") ++expected_.misses;
      if (result.starts_with("HIT")) ++expected_.hits;
    }
    return results;
  }

  void verify() {
    const Strings results = look_up(all_keys_);
    for (size_t i = 0; i < results.size(); ++i) {
      const bool is_hit = results[i].starts_with("HIT");
      if (settings_.max_bytes != 0 && !is_hit) values_.erase(all_keys_[i]);
      const auto value = values_.find(all_keys_[i]);
      EXPECT_TRUE(value == values_.end() ? !is_hit : results[i] == "HIT " + value->second.text)
          << all_keys_[i] << " " << results[i];
    }
    const Status status = rig_.cache()->status();
    const Status::Contents contents = status.cache.value();
    EXPECT_EQ(std::tie(contents.stats.hits, contents.stats.bloom_misses, contents.stats.misses),
              std::tie(expected_.hits, expected_.bloom_misses, expected_.misses));
    EXPECT_TRUE(settings_.max_bytes == 0 || contents.bytes <= settings_.max_bytes);
    EXPECT_TRUE(!can_remove(settings_.kind) || status.n == contents.entries);
    if (settings_.when_full != WhenFull::Saturate) {
      EXPECT_LE(status.estimated_fp_rate, settings_.fp_rate);
    }
  }

  Rig rig_{Rig::Storage::Disk};
  std::mt19937_64 random_;
  Settings settings_;
  Strings all_keys_ = numbered("key", 0, 300);
  std::map<std::string, Value> values_;
  CacheStats expected_;
};

INSTANTIATE_TEST_SUITE_P(
    Engine, CacheModel,
    testing::Values(
        std::pair(Kind::Bloom, WhenFull::Grow), std::pair(Kind::Bloom, WhenFull::Reject),
        std::pair(Kind::Bloom, WhenFull::Saturate), std::pair(Kind::Counting, WhenFull::Grow),
        std::pair(Kind::Counting, WhenFull::Reject), std::pair(Kind::Counting, WhenFull::Saturate),
        std::pair(Kind::Cuckoo, WhenFull::Grow), std::pair(Kind::Cuckoo, WhenFull::Reject),
        std::pair(Kind::Exact, WhenFull::Grow), std::pair(Kind::Exact, WhenFull::Reject)),
    [](const auto& test) {
      return fmt::format("{}_{}", name_of(test.param.first), name_of(test.param.second));
    });

TEST_P(CacheModel, KeepsItsPromises) {
  for (uint64_t seed = 0; seed < model_runs(); ++seed) run(seed);
}

}  // namespace
}  // namespace bloomgauge
