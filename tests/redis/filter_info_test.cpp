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

TEST(FilterInfo, ACuckooFilterHoldsTheSlotsOfAllItsLayers) {
  const Status status = cuckoo_status(
      wire({"*12", "+Size", ":7000", "+Number of buckets", ":512", "+Number of filters", ":3",
            "+Number of items inserted", ":3584", "+Bucket size", ":2", "+Expansion rate", ":2"}));
  EXPECT_EQ(status.capacity, 1024U * (1 + 2 + 4));
  EXPECT_EQ(status.fill, 0.5);
}

TEST(FilterInfo, AReplyThatMakesNoSenseIsAnError) {
  EXPECT_THROW(bloom_status(wire({"*1", "+Capacity"}), kNoDebug), Error);
  EXPECT_THROW(bloom_status(redis_bloom_info(":-2"), kNoDebug), Error);
  EXPECT_THROW(wire({"HTTP/1.1 400 Bad Request"}), Error);
}

}  // namespace
}  // namespace bloomgauge::redis
