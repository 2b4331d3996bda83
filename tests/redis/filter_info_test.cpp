#include "redis/watch/filter_info.h"

#include <gtest/gtest.h>

namespace bloomgauge::redis {
namespace {

/// From the lines of a reply as it goes over the wire.
Reply wire(std::initializer_list<std::string_view> lines) {
  ReplyReader reader;
  for (const std::string_view line : lines) reader.feed(std::string(line) + "\r\n");
  return reader.next().value_or(Reply());
}

const Reply kNoDebug = wire({"-ERR unknown command 'BF.DEBUG'"});

Reply redis_bloom_info(std::string_view expansion) {
  return wire({"*10", "+Capacity", ":300", "+Size", ":656", "+Number of filters", ":2",
               "+Number of items inserted", ":150", "+Expansion rate", expansion});
}

TEST(FilterInfo, RedisBloomGivesItsTargetOnlyThroughDebug) {
  const Reply debug =
      wire({"*3", "+size:150",
            "+bytes:144 bits:1152 hashes:8 hashwidth:64 capacity:100 size:100 ratio:0.005",
            "+bytes:312 bits:2496 hashes:9 hashwidth:64 capacity:200 size:50 ratio:0.0025"});
  const Status scaling = bloom_status(redis_bloom_info(":2"), debug);
  EXPECT_EQ(scaling.target_fp_rate, 0.01);
  EXPECT_EQ(scaling.m, 1152U + 2496U);
  EXPECT_EQ(scaling.k, 9U);
  EXPECT_EQ(scaling.saturation(), 0.5);
  EXPECT_EQ(scaling.settings.when_full, WhenFull::Grow);

  const Status fixed = bloom_status(redis_bloom_info("$-1"), debug);
  EXPECT_EQ(fixed.target_fp_rate, 0.005);
  EXPECT_EQ(fixed.settings.when_full, WhenFull::Reject);

  const Status bare = bloom_status(redis_bloom_info(":2"), kNoDebug);
  EXPECT_FALSE(bare.target_fp_rate || bare.m || bare.k || bare.fill || bare.estimated_fp_rate);
}

TEST(FilterInfo, ValkeyHasItsTargetAmongTheOtherFields) {
  const Status status =
      bloom_status(wire({"*12", "+Capacity", ":100", "+Size", ":384", "+Number of filters", ":1",
                         "+Number of items inserted", ":90", "+Error rate", "$4", "0.01",
                         "+Expansion rate", "$-1"}),
                   kNoDebug);
  EXPECT_EQ(status.target_fp_rate, 0.01);
  EXPECT_EQ(status.saturation(), 0.9);
  EXPECT_EQ(status.settings.when_full, WhenFull::Reject);
}

/// A default filter of 100 keys at 1%, which its server lets grow to three layers.
Status scaling_valkey(uint64_t layers, uint64_t items) {
  const auto integer = [](uint64_t number) { return fmt::format(":{}", number); };
  return bloom_status(
      wire({"*16", "+Capacity", integer((uint64_t{100} << layers) - 100), "+Size", ":384",
            "+Number of filters", integer(layers), "+Number of items inserted", integer(items),
            "+Error rate", "$4", "0.01", "+Expansion rate", ":2", "+Tightening ratio", "$3", "0.5",
            "+Max scaled capacity", ":700"}),
      kNoDebug);
}

TEST(FilterInfo, ValkeysLayersAddUpToMoreThanTheStatedRate) {
  EXPECT_EQ(scaling_valkey(1, 90).target_fp_rate, 0.01);
  Status status = scaling_valkey(2, 299);
  EXPECT_DOUBLE_EQ(status.target_fp_rate.value_or(0), 0.015);
  EXPECT_EQ(status.settings.fp_rate, 0.01);
  status.measured = measure(600, 39'400);
  EXPECT_EQ(assess(status).health, Health::Ok);
}

TEST(FilterInfo, ValkeyStopsAtItsMaxScaledCapacity) {
  const auto health_with = [](uint64_t items) {
    Status status = scaling_valkey(3, items);
    status.source = "valkey:6379";
    return assess(status).health;
  };
  EXPECT_EQ(scaling_valkey(1, 99).settings.when_full, WhenFull::Grow);
  EXPECT_EQ(scaling_valkey(2, 200).settings.when_full, WhenFull::Reject);
  EXPECT_EQ(scaling_valkey(2, 200).capacity, 700U);
  EXPECT_EQ(health_with(400), Health::Ok);
  EXPECT_EQ(health_with(600), Health::Warning);
  EXPECT_EQ(health_with(700), Health::Critical);
}

Reply cuckoo_info(std::string_view layers, std::string_view items, std::string_view expansion) {
  return wire({"*14", "+Size", ":7000", "+Number of buckets", ":512", "+Number of filters", layers,
               "+Number of items inserted", items, "+Bucket size", ":2", "+Expansion rate",
               expansion, "+Max iterations", ":20"});
}

TEST(FilterInfo, ACuckooFilterHoldsTheSlotsOfAllItsLayers) {
  for (const uint64_t most_layers : {32U, 65536U}) {
    const Status status = cuckoo_status(cuckoo_info(":3", ":3584", ":2"), most_layers);
    EXPECT_EQ(status.capacity, 1024U * (1 + 2 + 4));
    EXPECT_EQ(status.fill, 0.5);
    EXPECT_EQ(status.settings.when_full, WhenFull::Grow);
  }
}

TEST(FilterInfo, AnUntoldLimitOnLayersIsTheDefaultUntilAFilterPassesIt) {
  EXPECT_NE(cuckoo_status(cuckoo_info(":32", ":30000", ":1"), {}).refusal, "");
  EXPECT_EQ(cuckoo_status(cuckoo_info(":33", ":31000", ":1"), {}).refusal, "");
  EXPECT_EQ(cuckoo_status(cuckoo_info(":32", ":30000", ":1"), 64).refusal, "");
}

TEST(FilterInfo, AReplyThatMakesNoSenseIsAnError) {
  EXPECT_THROW(bloom_status(wire({"*1", "+Capacity"}), kNoDebug), Error);
  EXPECT_THROW(bloom_status(redis_bloom_info(":-2"), kNoDebug), Error);
}

}  // namespace
}  // namespace bloomgauge::redis
