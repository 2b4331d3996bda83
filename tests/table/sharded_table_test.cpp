#include "table/sharded_table.h"

#include "filter/filter_records.h"
#include "support.h"
#include "table/scattered_table.h"

namespace bloomgauge {
namespace {

constexpr uint32_t kShards = 4;
constexpr uint64_t kKeys = 2000;

/// The bytes of a sharded table with two parts a shard, no two of one shape.
struct Stored {
  explicit Stored(const Strings& keys) {
    std::vector<ShardDirectory::Part> parts;
    for (uint32_t i = 0; i < 2 * kShards; ++i)
      parts.push_back({i / 2, {Layout::Classic, 3001 + 50 * uint64_t{i}, 7 + i % 2, i}});
    const ShardDirectory directory(kShards, parts);
    bytes = directory.bytes();
    bytes.resize(directory.shape().bytes());
    std::vector<uint64_t> bits_set(parts.size());
    for (const std::string& key : keys) {
      const Hash hash = hash_key(key, kDefaultSeed);
      const uint64_t index = reduce(hash.high, kShards) * 2 + hash.low % 2;
      const ShardDirectory::Part& part = directory.parts()[index];
      for (uint32_t i = 0; i < part.shape.k; ++i) {
        const uint64_t cell = probe_cell(part.shape, hash, i);
        char& byte = bytes[part.offset + cell / 8];
        const char before = std::exchange(byte, static_cast<char>(byte | 0x80 >> cell % 8));
        bits_set[index] += byte != before ? 1 : 0;
      }
    }
    generation = {.shape = directory.shape(),
                  .capacity = keys.size(),
                  .keys = keys.size(),
                  .fp_rate = directory.fp_rate(bits_set)};
  }

  std::string bytes;
  Generation generation;
};

class Sharded : public testing::Test {
 protected:
  std::shared_ptr<Holder> open(const Settings& settings, const Stored& stored) {
    Writer out;
    write_list(out, Policy(settings, rig_.clock.now()).after_sharded({stored.generation}));
    out.put(Op::Cells, uint64_t{0}, uint64_t{0});
    out.put_text(stored.bytes);
    const auto holder = rig_.catalog->make("f", settings);
    for (Reader in(out.bytes()); !in.done();) holder->replay(in.get<Op>(), in);
    holder->finish_loading();
    rig_.catalog->import(holder);
    return rig_.filter();
  }
  std::shared_ptr<Holder> open(WhenFull when_full, Millis window = 0) {
    return open({.capacity = 3000, .fp_rate = 0.01, .when_full = when_full, .window = window},
                Stored(keys_));
  }
  uint64_t old_keys_held() { return count_seen(check(*rig_.filter(), keys_)); }
  void expect_target_holds() {
    const uint64_t seen = count_seen(check(*rig_.filter(), numbered("absent", 0, 20000)));
    const double estimate = rig_.filter()->status().estimated_fp_rate.value_or(1);
    EXPECT_LE(estimate, 0.01);
    EXPECT_TRUE(within_rate(seen, 20000, estimate));
  }

  Rig rig_{Rig::Storage::Disk};
  const Strings keys_ = numbered("key", 0, kKeys);
};

TEST_F(Sharded, KeepsAndCountsItsKeysThroughAddsRestartsAndChanges) {
  for (const WhenFull when_full :
       {WhenFull::Grow, WhenFull::Rotate, WhenFull::Reject, WhenFull::Saturate}) {
    SCOPED_TRACE(name_of(when_full));
    open(when_full);
    patch(*rig_.filter(), [](Settings& settings) { settings.capacity = 3100; });
    add(*rig_.filter(), numbered("new", 0, 900));
    rig_.restart();
    EXPECT_EQ(count_seen(add(*rig_.filter(), keys_)), kKeys);
    EXPECT_NEAR(static_cast<double>(rig_.filter()->status().n), 2900, 30);
    expect_target_holds();
    EXPECT_EQ(count_seen(check(*rig_.load(export_bytes(rig_.filter())), keys_)), kKeys);
  }
}

TEST_F(Sharded, GrowsWithinTheTarget) {
  add(*open(WhenFull::Grow), numbered("new", 0, 30000));
  EXPECT_EQ(old_keys_held(), kKeys);
  expect_target_holds();
}

TEST_F(Sharded, RejectsPastItsCapacity) {
  add(*open(WhenFull::Reject), numbered("new", 0, 1000));
  refusal(Fault::NoRoom, [&] { add(*rig_.filter(), numbered("more", 0, 100)); });
}

TEST_F(Sharded, IsForgottenOnlyAfterAWholeRotation) {
  add(*open(WhenFull::Rotate), numbered("new", 0, 2990));
  EXPECT_EQ(old_keys_held(), kKeys);
  expect_target_holds();
  add(*rig_.filter(), numbered("more", 0, 100));
  EXPECT_LT(old_keys_held(), kKeys / 50);
  EXPECT_NEAR(static_cast<double>(rig_.filter()->status().n), 3090, 50);
}

TEST_F(Sharded, IsForgottenWhenItsWindowEndsButForTheKeysAddedAgain) {
  open(WhenFull::Grow, kMinute);
  rig_.clock.advance(kMinute - 1);
  EXPECT_EQ(old_keys_held(), kKeys);
  add(*rig_.filter(), numbered("key", 0, 500));
  rig_.clock.advance(1);
  EXPECT_EQ(old_keys_held(), 500U);
  EXPECT_EQ(rig_.filter()->status().n, 500U);
}

TEST_F(Sharded, OpensOverfullAndSaysSo) {
  const auto filter = open({.capacity = 2000, .fp_rate = 0.01, .when_full = WhenFull::Saturate},
                           Stored(numbered("key", 0, 6000)));
  add(*filter, numbered("key", 6000, 2000));
  EXPECT_EQ(count_seen(check(*filter, numbered("key", 0, 8000))), 8000U);
  EXPECT_EQ(filter->status().capacity, 2000U);
  EXPECT_NEAR(static_cast<double>(filter->status().n), 8000, 200);
  EXPECT_GT(filter->status().estimated_fp_rate, 0.2);
}

TEST_F(Sharded, MergesWithOthersAndWithItsOwnExport) {
  const Strings others = numbered("other", 0, 500);
  add(*rig_.filter({.capacity = 3000, .fp_rate = 0.01}), others);
  const std::string ordinary = export_bytes(rig_.filter());
  const std::string own = export_bytes(open(WhenFull::Grow));
  for (const std::string& upload : {ordinary, own}) rig_.catalog->merge(rig_.load(upload));
  rig_.restart();
  EXPECT_EQ(old_keys_held(), kKeys);
  EXPECT_EQ(count_seen(check(*rig_.filter(), others)), others.size());
  EXPECT_NEAR(static_cast<double>(rig_.filter()->status().n), 2500, 30);
  expect_target_holds();
}

TEST_F(Sharded, RefusesADirectoryThatIsNotItsOwn) {
  for (size_t at = 0; at < ShardDirectory::bytes_for(2); ++at) {
    Stored stored(numbered("key", 0, 10));
    stored.bytes[at] ^= 0x40;
    refusal(Fault::Invalid, [&] { open({.capacity = 3000, .fp_rate = 0.01}, stored); });
  }
}

}  // namespace
}  // namespace bloomgauge
