// Stored bytes that were cut or changed give the right data or a named error, never less data.

#include <fcntl.h>

#include "storage/format.h"
#include "storage/loader.h"
#include "storage/mapped_tail.h"
#include "support.h"

namespace bloomgauge {
namespace {

constexpr uint64_t kBatch = 4;
constexpr uint64_t kSyncedBatches = 4;
constexpr uint64_t kBatches = 6;

/// A data file with a snapshot, a synced journal, and a tail that is not synced yet.
class StoredFile : public testing::TestWithParam<Settings> {
 protected:
  void SetUp() override {
    rig_.catalog->create("f", GetParam(), IfPresent::Reset);
    const std::string path =
        fmt::format("{}/f.{}", rig_.directory.path(), name_of(GetParam().type));
    for (uint64_t batch = 0; batch < kBatches; ++batch) {
      if (batch == 2) rig_.disk->compact_all();
      if (batch == kSyncedBatches) synced_ = read_file(path).size();
      const Strings keys = numbered("key", batch * kBatch, kBatch);
      const auto holder = rig_.catalog->find("f", GetParam().type);
      if (holder->type() == Type::Cache) put(*holder, keys, "value");
      if (holder->type() == Type::Filter) add(*holder, keys);
    }
    bytes_ = format::header(synced_) + read_file(path).substr(format::kHeaderBytes);
  }

  /// How many keys the bytes hold, which must be the first ones; nothing if they are refused.
  std::optional<uint64_t> keys_in(std::string_view bytes) {
    try {
      const auto holder = rig_.load(bytes);
      const uint64_t held = holder->status().n;
      const Strings keys = numbered("key", 0, held);
      if (holder->type() == Type::Cache) {
        EXPECT_EQ(get(*holder, keys), Strings(held, "HIT value"));
      } else {
        EXPECT_EQ(count_seen(check(*holder, keys)), held);
      }
      return held;
    } catch (const Error& error) {
      EXPECT_TRUE(mentions(error.what(), "the data"));
      return std::nullopt;
    }
  }

  void expect_outcome(size_t damage_at, std::string_view bytes) {
    const auto keys = keys_in(bytes);
    ASSERT_EQ(keys.has_value(), damage_at >= synced_) << damage_at;
    ASSERT_TRUE(!keys || (*keys % kBatch == 0 && *keys >= kSyncedBatches * kBatch)) << damage_at;
  }

  Rig rig_{Rig::Storage::Disk, 4 * kMiB};
  std::string bytes_;
  size_t synced_ = 0;
};

INSTANTIATE_TEST_SUITE_P(
    Damage, StoredFile,
    testing::Values(Settings{.capacity = 5, .fp_rate = 0.001},
                    Settings{.capacity = 13, .fp_rate = 0.001, .when_full = WhenFull::Rotate},
                    Settings{.capacity = 5, .fp_rate = 0.001, .kind = Kind::Counting},
                    Settings{.capacity = 5, .fp_rate = 0.001, .kind = Kind::Cuckoo},
                    Settings{.capacity = 5, .fp_rate = 0.001, .kind = Kind::Exact},
                    Settings{.type = Type::Cache, .capacity = 5, .fp_rate = 0.001}));

TEST_P(StoredFile, TruncatedAtEveryLength) {
  EXPECT_EQ(keys_in(bytes_), kBatches * kBatch);
  for (size_t size = 0; size < bytes_.size(); ++size) expect_outcome(size, bytes_.substr(0, size));
}

TEST_P(StoredFile, EveryByteFlipped) {
  for (size_t at = 0; at < bytes_.size(); ++at) {
    for (const int bits : {0x01, 0x80, 0xff}) {
      std::string flipped = bytes_;
      flipped[at] = static_cast<char>(flipped[at] ^ bits);
      expect_outcome(at, flipped);
    }
  }
}

TEST_P(StoredFile, ZerosAfterAPowerCutAreATornTail) {
  EXPECT_EQ(keys_in(bytes_ + std::string(4096, '\0')), kBatches * kBatch);
}

TEST_P(StoredFile, AnUploadMustBeWholeHoweverItIsSplit) {
  const std::string exported = export_bytes(rig_.catalog->find("f", GetParam().type));
  const auto upload = [&](size_t size) {
    Budget buffers(kMiB);
    Loader loader(
        Loader::Source::Upload, [&](const Settings& s) { return rig_.catalog->make("f", s); },
        buffers);
    const size_t step = 1 + size % 37;
    for (size_t at = 0; at < size; at += step)
      loader.feed(exported.substr(at, std::min(step, size - at)));
    return loader.finish();
  };
  EXPECT_EQ(upload(exported.size())->status().n, kBatches * kBatch);
  for (size_t size = 0; size < exported.size(); ++size)
    refusal(Fault::Invalid, [&] { upload(size); });
}

TEST_P(StoredFile, AnUploadedDataFileMayEndInZerosAndInNothingElse) {
  const auto upload = [&](const Strings& pieces) {
    Budget buffers(kMiB);
    Loader loader(
        Loader::Source::Upload, [&](const Settings& s) { return rig_.catalog->make("f", s); },
        buffers);
    for (const std::string& piece : pieces) loader.feed(piece);
    return loader.finish();
  };
  const std::string zeros(4096, '\0');
  EXPECT_EQ(upload({bytes_, zeros})->status().n, kBatches * kBatch);
  EXPECT_EQ(upload({bytes_, zeros.substr(0, 3)})->status().n, kBatches * kBatch);
  refusal(Fault::Invalid, [&] { upload({bytes_, zeros, "x"}); });
  refusal(Fault::Invalid, [&] { upload({bytes_.substr(0, synced_ + 20), zeros}); });
  const std::string exported = export_bytes(rig_.catalog->find("f", GetParam().type));
  refusal(Fault::Invalid, [&] { upload({exported, zeros}); });
}

TEST(Damage, AJournalThatIsCutWhileBusyIsNotWrittenPastItsMapping) {
  const TemporaryDirectory directory;
  const File file(directory.path() + "/journal", O_RDWR | O_CREAT);
  MappedTail tail;
  const std::string record(100, 'r');
  std::string expected;
  const auto append = [&] {
    const uint64_t offset = expected.size();
    expected.append(format::Frame(record, offset).bytes()).append(record);
    if (!tail.take(file, offset, record)) file.write_at(offset, expected.substr(offset));
  };
  while (!tail.is_open()) append();
  file.truncate(0);
  const size_t cut_at = expected.size();
  for (int i = 0; i < 10; ++i) append();
  EXPECT_TRUE(read_file(file.path()).substr(cut_at) == expected.substr(cut_at));
}

TEST(Damage, ANewerVersionIsRefusedByName) {
  Rig rig;
  std::string bytes = export_bytes(rig.filter({.capacity = 5, .fp_rate = 0.01}));
  bytes[8] = 3;
  EXPECT_TRUE(mentions(refusal(Fault::Invalid, [&] { rig.load(bytes); }), "format version 3"));
}

TEST(Damage, ARecordMovedOrRepeatedFailsItsChecksum) {
  Rig rig;
  const std::string bytes = export_bytes(rig.filter({.capacity = 5, .fp_rate = 0.01}));
  const std::string first = bytes.substr(0, bytes.size() - format::kFrameBytes - 1);
  const std::string repeated = first + bytes.substr(format::kHeaderBytes);
  EXPECT_TRUE(mentions(refusal(Fault::Invalid, [&] { rig.load(repeated); }), "checksum"));
}

TEST(Damage, ATableTooLargeForTheBudgetIsRefusedBeforeItIsMade) {
  Rig large;
  const std::string bytes =
      export_bytes(large.filter({.capacity = 1'000'000'000, .fp_rate = 0.01}));
  Rig small(Rig::Storage::None, kMiB);
  EXPECT_TRUE(mentions(refusal(Fault::NoRoom, [&] { small.load(bytes); }), "--max-memory"));
}

}  // namespace
}  // namespace bloomgauge
