#include "storage/skip_log.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <set>
#include <thread>

#include "support.h"

namespace bloomgauge {
namespace {

struct Recorded {
  std::string_view filter = "f";
  std::string_view context;
  double fp_rate = 0.25;
};

void record(SkipLog& log, Millis time, const Strings& keys, const Recorded& as = {}) {
  const std::vector<std::string_view> views = views_of(keys);
  const Answers seen(keys.size(), 1);
  log.record({as.filter,
              time,
              as.fp_rate,
              as.context,
              "",
              views,
              hash_keys(views, 0),
              seen,
              seen.size(),
              {},
              0});
}

std::vector<Skip> skips_of(SkipLog& log, const std::string& key) {
  return find_skips(log, {.filter = "f", .key = key});
}

/// The files as a killed process would leave them.
void copy_files(const std::string& from, const std::string& to, std::string_view prefix = "") {
  for (const auto& entry : std::filesystem::directory_iterator(from)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix)) std::filesystem::copy_file(entry, fmt::format("{}/{}", to, name));
  }
}

class OnDiskAndInMemory : public testing::TestWithParam<bool> {
 protected:
  TemporaryDirectory directory_;
  SkipLog log_{GetParam() ? directory_.path() : "", kMiB};
};

INSTANTIATE_TEST_SUITE_P(SkipLog, OnDiskAndInMemory, testing::Bool());

TEST_P(OnDiskAndInMemory, BulkTrafficPushesOutOnlyItsOwnOldest) {
  record(log_, 1, {"ticket"}, {.context = "answer for user 7"});
  record(log_, 1, numbered("rare", 0, 5000), {.filter = "quiet"});
  for (uint64_t second = 1; second <= 300; ++second) {
    record(log_, static_cast<Millis>(second) * kSecond, numbered("key", second * 1000, 1000));
  }
  EXPECT_EQ(skips_of(log_, "ticket").at(0).context, "answer for user 7");
  EXPECT_EQ(find_skips(log_, {.filter = "quiet"}).size(), 5000U);
  const SkipLogStatus status = log_.status();
  EXPECT_EQ(status.dropped, 0U);
  EXPECT_TRUE(status.plain.has_wrapped && !status.with_context.has_wrapped);
  EXPECT_LE(status.plain.bytes, status.plain.limit);
  // The published span is exactly what can be traced of the filter that has lost the most.
  const Millis oldest = status.plain.oldest.value();
  EXPECT_LT(oldest, 225 * kSecond);
  EXPECT_EQ(skips_of(log_, fmt::format("key{}", oldest)).size(), 1U);
  EXPECT_EQ(skips_of(log_, fmt::format("key{}", oldest - 1)).size(), 0U);
  EXPECT_EQ(log_.search({.filter = "quiet"})->oldest(false), 1);
}

TEST_P(OnDiskAndInMemory, FindsByTimeNewestFirst) {
  for (Millis time = 1; time <= 9; ++time)
    record(log_, time, {"a"}, {.context = time % 2 == 0 ? "even" : ""});
  std::vector<Millis> times;
  for (const Skip& skip : find_skips(log_, {.filter = "f", .since = 3, .until = 7}))
    times.push_back(skip.time);
  EXPECT_EQ(times, (std::vector<Millis>{7, 6, 5, 4, 3}));
  EXPECT_TRUE(find_skips(log_, {.filter = "other"}).empty());
}

TEST_P(OnDiskAndInMemory, PagesGiveEachSkipOnceWhileMoreCome) {
  record(log_, 5, numbered("plain", 0, 20'000));
  record(log_, 5, numbered("explained", 0, 1000), {.context = "why"});
  record(log_, 4, numbered("late", 0, 1000));
  std::multiset<uint64_t> digests;
  SkipQuery query{.filter = "f"};
  for (bool has_more = true; has_more;) {
    const auto search = log_.search(query);
    for (int i = 0; i < 777 && search->has_next(); ++i) digests.insert(search->next().digest);
    has_more = search->has_next();
    query.cursor = SkipCursor::parse(search->cursor().text());
    record(log_, 6, {"newer"});
    record(log_, 6, {"newer"}, {.context = "why"});
  }
  EXPECT_EQ(digests.size(), 22'000U);
  EXPECT_EQ(std::set(digests.begin(), digests.end()).size(), 22'000U);
}

TEST_P(OnDiskAndInMemory, ASingleKeyTakesAtMostSixteenBytesEvenAsTheRateMoves) {
  constexpr Millis kCount = 10'000;
  for (Millis i = 0; i < kCount; ++i)
    record(log_, 1'800'000'000'000 + i, {"a"}, {.fp_rate = 0.01 + static_cast<double>(i) * 7e-9});
  const std::vector<Skip> skips = skips_of(log_, "a");
  ASSERT_EQ(skips.size(), kCount);
  EXPECT_EQ(skips.front().estimated_fp_rate, 0.01 + static_cast<double>(kCount - 1) * 7e-9);
  EXPECT_LE(log_.status().plain.bytes, 16 * kCount);
}

TEST_P(OnDiskAndInMemory, ForgettingANameLeavesWhatComesLaterAndOtherNames) {
  record(log_, 1, {"stored"}, {.context = "why"});
  log_.flush();
  record(log_, 2, {"queued"});
  record(log_, 2, {"other"}, {.filter = "f-2"});
  log_.forget("f");
  record(log_, 2, {"new"});
  EXPECT_EQ(find_skips(log_, {.filter = "f"}).size(), 1U);
  EXPECT_EQ(skips_of(log_, "new").size(), 1U);
  EXPECT_EQ(find_skips(log_, {.filter = "f-2"}).size(), 1U);
}

TEST(SkipLog, SurvivesARestartAndReportsDamage) {
  const TemporaryDirectory directory;
  for (const char* key : {"first", "second"}) {
    SkipLog log(directory.path(), kMiB);
    record(log, 5, {key});
  }
  SkipLog log(directory.path(), kMiB);
  EXPECT_EQ(find_skips(log, {.filter = "f"}).size(), 2U);
  File(directory.path() + "/plain-000000000001-f", O_WRONLY).write_at(90, "x");
  EXPECT_EQ(find_skips(log, {.filter = "f"}).size(), 1U);
  const auto search = log.search({.filter = "f"});
  EXPECT_TRUE(search->has_next() && search->met_damage());
}

TEST(SkipLog, CountsWhatAFailingDiskLosesAndResumes) {
  const TemporaryDirectory directory;
  const std::string path = directory.path() + "/skips";
  SkipLog log(path, kMiB);
  std::filesystem::remove_all(path);
  record(log, 1, {"a", "b"});
  log.flush();
  EXPECT_EQ(log.status().dropped, 2U);
  std::filesystem::create_directory(path);
  record(log, 2, {"a"});
  EXPECT_EQ(skips_of(log, "a").size(), 1U);
}

TEST(SkipLog, ARoundThatAKilledProcessHadPartlyStoredIsStoredOnce) {
  const TemporaryDirectory live;
  const TemporaryDirectory killed;
  const TemporaryDirectory killed_again;
  RecordQueue queue(live.path() + "/queue", kMiB);
  const Strings keys = numbered("key", 0, 1000);
  const std::vector<std::string_view> views = views_of(keys);
  const Answers seen(keys.size(), 1);
  for (Millis time = 1; time <= 50; ++time) {
    Writer out;
    NamedSkips::write(out, {"f", time, 0.25, "", "", views, hash_keys(views, 0), seen}, 0, 1000);
    queue.push(out.bytes());
  }
  copy_files(live.path(), killed.path());
  copy_files(live.path(), killed_again.path());
  EXPECT_EQ(SkipLog(killed.path(), kMiB).status().dropped, 0U);
  copy_files(killed.path(), killed_again.path(), "plain-000000000000");
  SkipLog log(killed_again.path(), kMiB);
  EXPECT_EQ(find_skips(log, {.filter = "f"}).size(), 50'000U);
}

TEST(RecordQueue, RecoversInOrderPastAPlaceThatWasNeverFilled) {
  const TemporaryDirectory directory;
  const std::string prefix = directory.path() + "/queue";
  RecordQueue queue(prefix, 64 * kKiB);
  queue.push("done with");
  queue.drain([](uint64_t, auto) {});
  for (const char* text : {"one", "two", "three"}) queue.push(text);
  Strings recovered;
  queue.drain([&](uint64_t, auto) {
    queue.push("four");
    File(prefix + "-1", O_WRONLY).write_at(32, std::string(24, '\0'));
    RecordQueue::recover(prefix, [&](uint64_t, auto records) {
      recovered.insert(recovered.end(), records.begin(), records.end());
    });
  });
  EXPECT_EQ(recovered, (Strings{"one", "three", "four"}));
}

TEST(RecordQueue, KeepsRecordsInMemoryWhenItsFilesRefuseThem) {
  const TemporaryDirectory directory;
  const std::string prefix = directory.path() + "/queue";
  RecordQueue queue(prefix, 64 * kKiB);
  // Writing past the end of a mapped file faults, just as it does on a full disk.
  std::filesystem::resize_file(prefix + "-0", 0);
  const Strings pushed{"refused", std::string(100 * kKiB, 'x'), "after the large one"};
  for (const std::string& text : pushed) queue.push(text);
  Strings drained;
  queue.drain([&](uint64_t, auto records) { drained.assign(records.begin(), records.end()); });
  EXPECT_EQ(drained, pushed);
  EXPECT_EQ(std::filesystem::file_size(prefix + "-0"), 64 * kKiB);
}

TEST(SkipLog, AnIndexSparesMostReadingAndHidesNoKeyEvenIfDamaged) {
  const TemporaryDirectory directory;
  std::string index;
  {
    SkipLog log(directory.path(), 64 * kMiB);
    for (uint64_t i = 0; i < 2000; ++i) record(log, 1, numbered("key", i * 1000, 1000));
    log.flush();
    // Segments grow with the log, so only the later ones are of the full size.
    for (int i = 0; i < 3000 && index.empty(); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      for (const auto& file : std::filesystem::directory_iterator(directory.path())) {
        if (file.path().string().ends_with("+index") && file.file_size() > 320 * kKiB)
          index = file.path();
      }
    }
  }
  size_t zones = 0;
  for (const std::string& key : numbered("absent", 0, 1000))
    zones +=
        skip_index::find(File(index, O_RDONLY), digest_of(hash_key(key, 0).low)).value().size();
  EXPECT_LT(zones, 1000U);
  SkipLog log(directory.path(), 64 * kMiB);
  for (const uint64_t index_size : {std::filesystem::file_size(index), 8 * kKiB}) {
    std::filesystem::resize_file(index, index_size);
    for (uint64_t i = 0; i < 2'000'000; i += 30'011)
      ASSERT_EQ(skips_of(log, fmt::format("key{}", i)).size(), 1U) << i;
  }
}

constexpr const char* kVersion1Skips = TESTS_DIRECTORY "/samples/v1/skips";

std::map<std::string, size_t> count_version_1_skips() {
  std::map<std::string, size_t> counts;
  for (const auto& file : std::filesystem::directory_iterator(kVersion1Skips)) {
    const std::string bytes = read_file(file.path());
    for (const std::string_view stored : format::split_records(bytes).intact) {
      const NamedSkips skips = NamedSkips::read_version_1(stored);
      counts[std::string(skips.filter)] += skips.entry.size();
    }
  }
  EXPECT_GT(counts.size(), 1U);
  return counts;
}

void expect_each_version_1_skip_once(SkipLog& log) {
  for (const auto& [filter, count] : count_version_1_skips())
    EXPECT_EQ(find_skips(log, {.filter = filter}).size(), count) << filter;
}

TEST(SkipLog, AMigrationThatWasCutShortLosesAndRepeatsNothing) {
  const TemporaryDirectory directory;
  for (int start = 0; start < 2; ++start) {
    copy_files(kVersion1Skips, directory.path());
    SkipLog log(directory.path(), kMiB);
    expect_each_version_1_skip_once(log);
  }
}

/// A log whose disk refuses the migration, until `make_room` is called.
class RefusedMigration : public testing::Test {
 protected:
  void SetUp() override {
    copy_files(kVersion1Skips, directory_.path());
    getrlimit(RLIMIT_FSIZE, &before_);
    handler_ = std::signal(SIGXFSZ, SIG_IGN);
    const rlimit tight{60, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
    log_ = std::make_unique<SkipLog>(directory_.path(), kMiB);
  }

  void make_room() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

  TemporaryDirectory directory_;
  rlimit before_{};
  sighandler_t handler_ = nullptr;
  std::unique_ptr<SkipLog> log_;
};

TEST_F(RefusedMigration, GoesOnOnceThereIsRoom) {
  record(*log_, 1, {"a"});
  log_->flush();
  make_room();

  EXPECT_EQ(log_->status().dropped, 1U);
  record(*log_, 2, {"a"});
  expect_each_version_1_skip_once(*log_);
  EXPECT_EQ(skips_of(*log_, "a").size(), 1U);
}

TEST_F(RefusedMigration, EndsIfTheOldFilesAreRemoved) {
  for (const auto& file : std::filesystem::directory_iterator(kVersion1Skips))
    std::filesystem::remove(directory_.path() / file.path().filename());
  make_room();

  record(*log_, 1, {"a"});
  EXPECT_EQ(skips_of(*log_, "a").size(), 1U);
}

TEST_F(RefusedMigration, DoesNotBringBackTheSkipsOfAFilterThatWasDeletedMeanwhile) {
  const std::map<std::string, size_t> counts = count_version_1_skips();
  for (const auto& [filter, count] : counts) log_->forget(filter);
  log_->flush();
  make_room();

  for (const auto& [filter, count] : counts)
    EXPECT_EQ(find_skips(*log_, {.filter = filter}).size(), 0U) << filter;
}

}  // namespace
}  // namespace bloomgauge
