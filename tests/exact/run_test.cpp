// The parts of an exact table: ordered tables, runs, and readings that merge them.

#include "exact/run.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "exact/merged_reading.h"
#include "exact/ordered_table.h"
#include "exact/stack.h"
#include "support.h"

namespace bloomgauge::exact {
namespace {

using EntryList = std::vector<Entry>;

EntryList sorted_entries(uint64_t start, uint64_t count) {
  EntryList entries;
  for (const Hash key : random_hashes(start, count)) entries.push_back(Coding{7}.entry_of(key));
  std::ranges::sort(entries, {}, rank_of);
  return entries;
}

EntryList all_of(Reading& reading) {
  EntryList all;
  for (Entries some; !(some = reading.next()).empty();)
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

bool same(const EntryList& left, const EntryList& right) {
  return std::ranges::equal(left, right,
                            [](Entry a, Entry b) { return a.low == b.low && a.high == b.high; });
}

/// How many of the entries, which are one step at most, the run has that finding for.
size_t count_found(const Run& run, const EntryList& entries, Finding finding) {
  std::vector<uint8_t> findings(entries.size());
  std::vector<uint8_t> was_read(entries.size());
  run.find(entries, findings, was_read);
  return static_cast<size_t>(std::ranges::count(findings, finding));
}

class ExactParts : public testing::Test {
 protected:
  OrderedTable table_of(const EntryList& entries) {
    OrderedTable table(entries.size(), Reservation(memory_));
    // In reverse, each entry pushes the others along.
    for (const Entry entry : EntryList(entries.rbegin(), entries.rend()))
      table.put(OrderedTable::seek(table.home_of(entry), entry), entry);
    return table;
  }

  std::shared_ptr<RunFile> write(const EntryList& entries) {
    std::shared_ptr<RunFile> file = spill_.name_run("f");
    const OrderedTable table = table_of(entries);
    const exact::Run written(file, *table.read(0, UINT64_MAX), entries.size(), spill_);
    return file;
  }

  Budget memory_{kGiB};
  TemporaryDirectory directory_;
  Spill spill_{memory_, {.directory = directory_.path() + "/runs"}};
};

TEST_F(ExactParts, ARunHoldsWhatItsTableHeld) {
  // The last size takes more than one write.
  for (const uint64_t count : {0U, 1U, 17U, 18U, 1000U, 20'000U}) {
    SCOPED_TRACE(count);
    EntryList entries = sorted_entries(0, count);
    const exact::Run run(write(entries));
    EXPECT_TRUE(same(all_of(*run.read(0, UINT64_MAX)), entries));
    EntryList halves = all_of(*run.read(0, UINT64_MAX / 2));
    for (const Entry entry : all_of(*run.read(UINT64_MAX / 2 + 1, UINT64_MAX)))
      halves.push_back(entry);
    EXPECT_TRUE(same(halves, entries));
    entries.resize(std::min<size_t>(count, exact::Run::kStep));
    EXPECT_EQ(count_found(run, entries, kPresent), entries.size());
    EXPECT_EQ(count_found(run, sorted_entries(count, 1000), kUnknown), 1000U);
  }
}

TEST_F(ExactParts, EntriesThatShareTheFirstOrLastPlaceStayInOrder) {
  for (const uint64_t place : {uint64_t{0}, UINT64_MAX}) {
    EntryList entries;
    for (uint64_t tag = 0; tag < 500; ++tag) entries.push_back({place, tag << 2 | kOccupied});
    const exact::Run run(write(entries));
    EXPECT_TRUE(same(all_of(*run.read(place, place)), entries));
    EXPECT_EQ(count_found(run, entries, kPresent), entries.size());
  }
}

TEST_F(ExactParts, InAMergeTheNewestEntryWins) {
  const EntryList entries = sorted_entries(0, 3000);
  EntryList removed;
  for (const Entry entry : entries) removed.push_back(as_removed(entry));
  const EntryList added_again(entries.begin(), entries.begin() + 1000);
  const std::array tables{table_of(entries), table_of(removed), table_of(added_again)};
  const auto merged = [&](bool drops_removed) {
    std::vector<std::unique_ptr<Reading>> readings;
    readings.reserve(tables.size());
    for (const OrderedTable& table : tables) readings.push_back(table.read(0, UINT64_MAX));
    return all_of(*merge(std::move(readings), drops_removed));
  };
  EXPECT_TRUE(same(merged(true), added_again));
  std::ranges::copy(added_again, removed.begin());
  EXPECT_TRUE(same(merged(false), removed));
}

TEST_F(ExactParts, AMergeIsPutOffUnlessItLeavesMemoryForWrites) {
  const auto runs_after_work = [&](uint64_t free_bytes) {
    const auto stack = std::make_shared<Stack>("f", spill_);
    for (uint64_t start = 0; start < 4000; start += 1000) {
      const std::shared_ptr<RunFile> file = write(sorted_entries(start, 1000));
      stack->push({file, nullptr, std::make_shared<exact::Run>(file)});
    }
    Reservation others(memory_);
    others.settle(memory_.limit() - free_bytes);
    stack->start_work();
    spill_.workers().wait_until_idle();
    return stack->layers()->size();
  };
  const uint64_t merge_bytes = exact::Run::memory_for(4000, spill_);
  EXPECT_EQ(runs_after_work(merge_bytes), 4U);
  EXPECT_EQ(runs_after_work(2 * merge_bytes), 1U);
}

TEST_F(ExactParts, ARunCutOrChangedAtAnyByteIsNamed) {
  const EntryList entries = sorted_entries(0, 40);
  const std::shared_ptr<RunFile> file = write(entries);
  const std::string bytes = read_file(file->path());
  const File out(file->path(), O_WRONLY);
  const auto expect_named = [&](const std::string& damaged) {
    out.truncate(damaged.size());
    out.write_at(0, damaged);
    const auto use = [&] {
      const exact::Run run(file);
      EXPECT_EQ(count_found(run, entries, kPresent), entries.size());
      all_of(*run.read(0, UINT64_MAX));
    };
    EXPECT_TRUE(mentions(refusal(Fault::Unavailable, use), file->path()));
  };
  for (size_t at = 0; at < bytes.size() && !HasFailure(); ++at) {
    SCOPED_TRACE(at);
    std::string flipped = bytes;
    flipped[at] = static_cast<char>(flipped[at] ^ 1);
    expect_named(flipped);
    expect_named(bytes.substr(0, at));
  }
  expect_named(read_file(write(entries)->path()));  // The same entries, but another run.
}

TEST_F(ExactParts, ARunThatIsCutWhileItIsOpenIsNamed) {
  const EntryList entries = sorted_entries(0, 1000);
  const std::shared_ptr<RunFile> file = write(entries);
  const exact::Run run(file);
  std::filesystem::resize_file(file->path(), 0);
  EXPECT_TRUE(mentions(refusal(Fault::Unavailable, [&] { count_found(run, entries, kPresent); }),
                       file->path()));
}

}  // namespace
}  // namespace bloomgauge::exact
