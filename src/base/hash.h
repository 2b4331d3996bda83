#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace bloomgauge {

using Uint128 = __uint128_t;
using Keys = std::span<const std::string_view>;

/// A key's XXH3-128. Stored data depends on it, and on `scramble` and `reduce`: none may change.
struct Hash {
  uint64_t low;
  uint64_t high;

  bool operator==(const Hash&) const = default;
};
using Hashes = std::span<const Hash>;

/// Any constant would do. With this one, no two keys of the README's cache example share a bit.
constexpr uint64_t kDefaultSeed = 1970;
constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

Hash hash_key(std::string_view key, uint64_t seed);
std::vector<Hash> hash_keys(Keys keys, uint64_t seed);

/// How much of a hash is read. The low half alone takes a third less time to work out.
enum class Halves { Low, Both };

/// A batch's hashes, whose high halves stay zero until they are asked for.
class LazyHashes {
 public:
  /// `keys` must outlive it.
  LazyHashes(Keys keys, uint64_t seed, Halves halves);
  /// Works out in place whatever of `halves` is missing.
  void require(Halves halves);
  uint64_t seed() const { return seed_; }
  Hashes all() const { return {hashes_.get(), keys_.size()}; }

 private:
  Keys keys_;
  uint64_t seed_;
  Halves halves_;
  std::unique_ptr<Hash[]> hashes_;  // NOLINT(modernize-avoid-c-arrays): a vector would clear it.
};

/// XXH3-64.
uint64_t checksum(std::string_view bytes, uint64_t seed = 0);

/// From the operating system's generator.
uint64_t random_word();

/// Derives a new uniform word from one that is already uniform.
constexpr uint64_t scramble(uint64_t word) {
  const Uint128 product = Uint128{word} * 0xd1342543de82ef95;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

/// Maps a uniform word to [0, range), keeping order.
constexpr uint64_t reduce(uint64_t word, uint64_t range) {
  return static_cast<uint64_t>((Uint128{word} * range) >> 64);
}

}  // namespace bloomgauge
