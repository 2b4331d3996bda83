#include "base/hash.h"

#include <gtest/gtest.h>

#include <string>

namespace bloomgauge {
namespace {

// Stored filters are useless if any of these change.
TEST(Hash, OutputsArePinned) {
  // xxHash's published value for the empty input.
  EXPECT_EQ(hash_key("", 0), (Hash{0x6001c324468d497f, 0x99aa06d3014798d8}));
  EXPECT_EQ(scramble(1), 0xd1342543de82ef95);
  EXPECT_EQ(scramble(uint64_t{1} << 63), 0xe89a12a1ef4177ca);
  EXPECT_EQ(reduce(uint64_t{1} << 63, 10), 5U);
}

TEST(Hash, BatchAgreesWithSingleKeysAtEveryLength) {
  std::string text;
  for (int i = 0; i < 600; ++i) text += static_cast<char>(i * 7);
  std::vector<std::string_view> keys;
  for (size_t size = 0; size <= text.size(); ++size) keys.emplace_back(text.data(), size);
  const BatchVector<Hash> hashes = hash_keys(keys, kDefaultSeed);
  for (size_t i = 0; i < keys.size(); ++i) {
    EXPECT_EQ(hashes[i], hash_key(keys[i], kDefaultSeed));
    EXPECT_NE(hashes[i], hash_key(keys[i], kDefaultSeed + 1));
  }
}

}  // namespace
}  // namespace bloomgauge
