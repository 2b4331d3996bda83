#include <gtest/gtest.h>

#include "base/error.h"
#include "redis/client/protocol.h"
#include "redis/client/url.h"

namespace bloomgauge::redis {
namespace {

TEST(Url, HasEveryPartOrItsDefault) {
  const Url full = Url::parse("rediss://me:p%2C@ss:/@[::1]:7000/3", "--store");
  EXPECT_TRUE(full.tls);
  EXPECT_EQ(full.user, "me");
  EXPECT_EQ(full.password, "p,@ss:/");
  EXPECT_EQ(full.endpoint.host, "::1");
  EXPECT_EQ(full.source(), "[::1]:7000/3");
  EXPECT_EQ(Url::parse("redis://cache/", "--store").source(), "cache:6379");
}

TEST(Url, NamesASentinelAndItsMaster) {
  const Url url = Url::parse("rediss+sentinel://:p@watch/main", "--store");
  EXPECT_TRUE(url.tls);
  EXPECT_EQ(url.password, "p");
  EXPECT_EQ(url.source(), "watch:26379/main");
  EXPECT_THROW(Url::parse("redis+sentinel://watch:1", "--store"), Error);
}

TEST(Slot, IsTheOneThatRedisGives) {
  EXPECT_EQ(slot_of("123456789"), 0x31c3);
  EXPECT_EQ(slot_of("a{123456789}b{c}"), 0x31c3);
  EXPECT_EQ(slot_of("\xff{}{a}"), 8685);
}

}  // namespace
}  // namespace bloomgauge::redis
