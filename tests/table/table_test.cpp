#include "table/table.h"

#include <cmath>
#include <map>
#include <random>

#include "support.h"
#include "table/flat_table.h"
#include "table/sizing.h"

namespace bloomgauge {
namespace {

uint64_t count_present(const Table& table, Hashes keys) {
  Answers marks(keys.size());
  table.find(keys, marks, 1);
  return count_seen(marks);
}

/// Fails unless absent keys read as present at the table's own estimate.
void expect_truthful(const Table& table, uint64_t probes) {
  const auto present = static_cast<double>(count_present(table, random_hashes(1ULL << 40, probes)));
  const double expected = table.fp_rate() * static_cast<double>(probes);
  EXPECT_NEAR(present, expected, 5 * std::sqrt(expected) + 2);
}

class EveryLayout : public testing::TestWithParam<Shape> {
 protected:
  static constexpr uint64_t kKeys = 4000;

  std::unique_ptr<Table> table_ = Table::make(GetParam());
  std::vector<Hash> keys_ = random_hashes(0, kKeys);
  Answers marks_ = Answers(kKeys);
  std::vector<Receipt> receipts_ = std::vector<Receipt>(kKeys);
};

INSTANTIATE_TEST_SUITE_P(Table, EveryLayout,
                         testing::Values(Shape{Layout::Classic, 30011, 5, 3},
                                         Shape{Layout::Blocked, 64 * kBlockBits, 8, 3},
                                         Shape{Layout::Counting, 30011, 5, 3},
                                         Shape{Layout::Cuckoo, 4300, 9, 3},
                                         Shape{Layout::Exact, 4000, 1, 3}));

TEST_P(EveryLayout, HoldsEveryKeyAndKnowsItsOwnRate) {
  table_->insert_all(keys_);
  EXPECT_EQ(count_present(*table_, keys_), kKeys);
  expect_truthful(*table_, 400'000);
  const double predicted = expected_fp_rate(GetParam(), kKeys);
  EXPECT_NEAR(table_->fp_rate(), predicted, predicted * 0.2);
}

TEST_P(EveryLayout, StopsBeforeTheKeyThatWouldPassItsLimit) {
  const Inserted by_count = table_->insert(keys_, marks_, receipts_, {.new_keys = 10});
  EXPECT_EQ(by_count.keys, 10U);
  EXPECT_EQ(count_present(*table_, keys_), 10U);
  if (GetParam().layout == Layout::Exact) return;
  const Inserted by_rate = table_->insert(keys_, marks_, receipts_, {.fp_rate = 0.001});
  EXPECT_LT(by_rate.keys, kKeys);
  EXPECT_LE(table_->fp_rate(), 0.001);
  table_->insert_all(Hashes(keys_).subspan(by_rate.keys, 1));
  EXPECT_GT(table_->fp_rate(), 0.001);
}

TEST_P(EveryLayout, MarkedKeysArePassedOver) {
  for (size_t i = 0; i < kKeys; i += 2) marks_[i] = 7;
  table_->insert(keys_, marks_, receipts_, {});
  for (size_t i = 0; i < kKeys; i += 2)
    EXPECT_TRUE(marks_[i] == 7 && table_->may_contain(keys_[i + 1]));
  EXPECT_LT(count_present(*table_, keys_), kKeys / 2 + 50);
  const double rate = table_->fp_rate();
  table_->recount();
  EXPECT_EQ(table_->fp_rate(), rate);
}

TEST_P(EveryLayout, UndoLeavesNoTrace) {
  const std::vector<Hash> earlier = random_hashes(kKeys, 200);
  table_->insert_all(earlier);
  const double rate = table_->fp_rate();
  const double fill = table_->fill();
  std::copy_n(earlier.begin(), 50, keys_.begin());
  std::fill_n(keys_.begin() + 50, 300, keys_.back());
  table_->insert(keys_, marks_, receipts_, {});
  for (size_t i = kKeys; i-- > 0;) table_->undo(keys_[i], receipts_[i]);
  EXPECT_EQ(table_->fp_rate(), rate);
  EXPECT_EQ(table_->fill(), fill);
  EXPECT_EQ(count_present(*table_, earlier), earlier.size());
  table_->recount();
  EXPECT_EQ(table_->fp_rate(), rate);
}

TEST(Table, KeysPiledIntoFewBlocksShowInTheRate) {
  const Shape shape{Layout::Blocked, 256 * kBlockBits, 8};
  const auto table = Table::make(shape);
  std::vector<Hash> piled;
  for (const Hash& key : random_hashes(0, 200'000)) {
    if (reduce(scramble(key.low), 256) < 4) piled.push_back(key);
  }
  table->insert_all(piled);
  EXPECT_GT(table->fp_rate(), 100 * expected_fp_rate(shape, static_cast<double>(piled.size())));
  expect_truthful(*table, 400'000);
}

TEST(Table, PastFourBillionBitsIsAsAccurateAsASmallOne) {
  // With one probe the rate is the fill, and cells out of a 32-bit index's reach would double it.
  const auto table = Table::make({Layout::Classic, (uint64_t{1} << 33) + 5, 1});
  table->insert_all(random_hashes(0, 2'000'000));
  expect_truthful(*table, 4'000'000);
}

TEST(Table, ATinyOneMeetsATightTarget) {
  for (const uint64_t keys : {1U, 3U, 10U}) {
    const auto table = Table::make(shape_for(Kind::Bloom, keys, 1e-6));
    table->insert_all(random_hashes(0, keys));
    EXPECT_LE(table->fp_rate(), 1e-6);
    expect_truthful(*table, 4'000'000);
  }
}

TEST(CountingTable, ACounterThatOverflowsSticks) {
  const auto table = Table::make({Layout::Counting, 64, 3});
  const std::vector<Hash> others = random_hashes(1, 10);
  const Hash hot = random_hashes(0, 1).front();
  table->insert_all(others);
  table->insert_all(std::vector(100, hot));
  for (int i = 0; i < 100; ++i) table->remove(hot);
  EXPECT_TRUE(table->may_contain(hot));
  EXPECT_EQ(count_present(*table, others), others.size());
}

TEST(CuckooTable, LosesNoKeyWhenNoSlotCanBeFreed) {
  const auto table = Table::make({Layout::Cuckoo, 64, 12});
  const std::vector<Hash> keys = random_hashes(0, 200);
  table->insert_all(keys);
  for (size_t i = 0; i < keys.size(); ++i) {
    ASSERT_EQ(count_present(*table, Hashes(keys).subspan(i)), keys.size() - i);
    table->remove(keys[i]);
  }
  EXPECT_EQ(table->count(), 0U);
}

TEST(CuckooTable, CountsRepeatsInBoundedMemory) {
  const auto table = Table::make(shape_for(Kind::Cuckoo, 100, 0.001));
  const std::vector<Hash> others = random_hashes(1, 99);
  const Hash hot = random_hashes(0, 1).front();
  table->insert_all(others);
  std::vector<uint8_t> marks(1000);
  std::vector<Receipt> receipts(1000);
  EXPECT_EQ(table->insert(std::vector(1000, hot), marks, receipts, {}).new_keys, 1U);
  EXPECT_LT(table->bytes(), table->shape().bytes() + 100);
  for (int i = 0; i < 1000; ++i) {
    ASSERT_TRUE(table->may_contain(hot));
    table->remove(hot);
  }
  EXPECT_FALSE(table->may_contain(hot));
  EXPECT_EQ(count_present(*table, others), others.size());
}

TEST(Sizing, GivesTheTextbookFigures) {
  EXPECT_EQ(textbook_shape(Kind::Bloom, 20, 0.05), (Shape{Layout::Classic, 125, 4}));
  EXPECT_EQ(textbook_shape(Kind::Bloom, 10'000'000, 0.01), (Shape{Layout::Classic, 95'850'584, 7}));
  EXPECT_EQ(textbook_shape(Kind::Bloom, 3, 0.99), (Shape{Layout::Classic, 1, 1}));
}

TEST(Sizing, IsTheInverseOfTheRate) {
  for (const Kind kind : {Kind::Bloom, Kind::Counting, Kind::Cuckoo}) {
    for (const uint64_t keys : {1ULL, 7ULL, 1000ULL, 200'000ULL, 1'000'000'000'000ULL}) {
      for (const double rate : {0.99, 0.25, 0.01, 1e-4, 1e-6, 1e-12, kLowestSizableRate}) {
        const Shape shape = shape_for(kind, keys, rate);
        EXPECT_TRUE(holds(shape, keys, rate)) << name_of(kind) << " " << keys << " " << rate;
        EXPECT_FALSE(keys >= 1000 && holds(shape, keys + keys / 10, rate)) << keys << " " << rate;
      }
    }
  }
}

TEST(FlatTable, ThinningKeepsTheChosenSlotsFindable) {
  struct Slot {
    uint64_t key;
  };
  for (uint64_t count = 0; count < 300; ++count) {
    FlatTable<Slot> table;
    table.reserve(count);
    for (uint64_t key = 1; key <= count; ++key) table.insert({key});
    table.keep_if([](Slot slot) { return slot.key % 4 != 0; });
    ASSERT_EQ(table.size(), count - count / 4);
    for (uint64_t key = 1; key <= count; ++key) ASSERT_EQ(table.find(key) != nullptr, key % 4 != 0);
  }
}

TEST(FlatTable, AWalkMeetsEachLastingSlotOnceWhileTheTableChanges) {
  struct Slot {
    uint64_t key;
  };
  std::mt19937_64 random(1);
  FlatTable<Slot> table;
  std::map<uint64_t, int> visits;
  for (uint64_t key = 1; key <= 500; ++key) table.insert({key});
  uint64_t passing = 1000;
  for (uint64_t cursor = 0; cursor != FlatTable<Slot>::kEnd;) {
    cursor = table.walk(cursor, 1 + random() % 40, [&](Slot slot) { ++visits[slot.key]; });
    for (int i = 0; i < 9; ++i) table.insert({++passing});
    if (Slot* slot = table.find(passing - random() % 100)) table.erase(slot);
  }
  for (uint64_t key = 1; key <= 500; ++key) ASSERT_EQ(visits[key], 1) << key;
}

}  // namespace
}  // namespace bloomgauge
