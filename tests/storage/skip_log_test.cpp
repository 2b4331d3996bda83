#include "storage/skip_log.h"

#include <fcntl.h>

#include <filesystem>

#include "support.h"

namespace bloomgauge {
namespace {

void record(SkipLog& log, Millis time, const Strings& keys, std::string_view context = "") {
  const std::vector<std::string_view> views = views_of(keys);
  const Answers seen(keys.size(), 1);
  log.record({"f", time, 0.25, context, "", views, hash_keys(views, 0), seen, seen.size(), {}});
}

std::vector<Skip> skips_of(SkipLog& log, std::string_view key) {
  return log.search({.filter = "f", .key = hash_key(key, 0)}).skips;
}

class OnDiskAndInMemory : public testing::TestWithParam<bool> {
 protected:
  TemporaryDirectory directory_;
  SkipLog log_{GetParam() ? directory_.path() : "", kMiB};
};

INSTANTIATE_TEST_SUITE_P(SkipLog, OnDiskAndInMemory, testing::Bool());

TEST_P(OnDiskAndInMemory, BulkTrafficPushesOutOnlyItsOwnOldest) {
  record(log_, 1, {"ticket"}, "answer for user 7");
  for (uint64_t second = 1; second <= 300; ++second) {
    record(log_, static_cast<Millis>(second) * kSecond, numbered("key", second * 1000, 1000));
  }
  EXPECT_EQ(skips_of(log_, "ticket").at(0).context, "answer for user 7");
  const SkipLogStatus status = log_.status();
  EXPECT_EQ(status.dropped, 0U);
  EXPECT_TRUE(status.plain.has_wrapped && !status.with_context.has_wrapped);
  EXPECT_LE(status.plain.bytes, status.plain.limit);
  // The published span is exactly what can be traced.
  const Millis oldest = status.plain.oldest.value();
  EXPECT_LT(oldest, 220 * kSecond);
  EXPECT_EQ(skips_of(log_, fmt::format("key{}", oldest)).size(), 1U);
  EXPECT_EQ(skips_of(log_, fmt::format("key{}", oldest - 1)).size(), 0U);
}

TEST_P(OnDiskAndInMemory, FindsByTimeNewestFirst) {
  for (Millis time = 1; time <= 9; ++time) record(log_, time, {"a"}, time % 2 == 0 ? "even" : "");
  std::vector<Millis> times;
  for (const Skip& skip : log_.search({.filter = "f", .since = 3, .until = 7, .limit = 4}).skips)
    times.push_back(skip.time);
  EXPECT_EQ(times, (std::vector<Millis>{7, 6, 5, 4}));
  EXPECT_TRUE(log_.search({.filter = "other"}).skips.empty());
}

TEST(SkipLog, SurvivesARestartAndReportsDamage) {
  const TemporaryDirectory directory;
  for (const char* key : {"first", "second"}) {
    SkipLog log(directory.path(), kMiB);
    record(log, 5, {key});
  }
  SkipLog log(directory.path(), kMiB);
  EXPECT_EQ(log.search({.filter = "f"}).skips.size(), 2U);
  File(directory.path() + "/plain-000000000001", O_WRONLY).write_at(60, "x");
  const SkipLog::Found found = log.search({.filter = "f"});
  EXPECT_EQ(found.skips.size(), 1U);
  EXPECT_TRUE(found.damaged);
}

TEST(SkipLog, CountsWhatAFailingDiskLosesAndResumes) {
  const TemporaryDirectory directory;
  const std::string path = directory.path() + "/skips";
  SkipLog log(path, kMiB);
  std::filesystem::remove(path);
  record(log, 1, {"a", "b"});
  log.flush();
  EXPECT_EQ(log.status().dropped, 2U);
  std::filesystem::create_directory(path);
  record(log, 2, {"a"});
  EXPECT_EQ(skips_of(log, "a").size(), 1U);
}

}  // namespace
}  // namespace bloomgauge
