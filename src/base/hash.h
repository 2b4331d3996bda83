#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/bytes.h"
#include "base/huge_pages.h"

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
BatchVector<Hash> hash_keys(Keys keys, uint64_t seed);

/// How much of a hash is read. The low half alone takes a third less time to work out.
enum class Halves : uint8_t { Low, Both };

/// Hashes that were sent without their keys no longer suit the filter, which has since been reset
/// or has grown. Their sender must hash the keys again.
class OutdatedHashes : public Error {
 public:
  OutdatedHashes() : Error(Fault::Unavailable, "the filter changed meanwhile; try again") {}
};

/// A batch's hashes, whose high halves stay zero until they are asked for.
class LazyHashes {
 public:
  /// `keys` must outlive it.
  LazyHashes(Keys keys, uint64_t seed, Halves halves);
  /// Takes whole hashes without their keys. It is then sealed: nothing can be hashed again.
  LazyHashes(Hashes hashes, uint64_t seed);
  /// Reads what `write` wrote. It is then sealed, since it has no keys.
  explicit LazyHashes(Reader& in);

  /// Works out in place whatever of `halves` is missing. Throws OutdatedHashes if it is sealed.
  void require(Halves halves);
  /// Writes the halves that it has, and seals it, so that it behaves as the reader's copy will.
  void write(Writer& out);
  bool is_sealed() const { return is_sealed_; }
  uint64_t seed() const { return seed_; }
  Hashes all() const { return hashes_; }

 private:
  Keys keys_;
  bool is_sealed_ = false;
  uint64_t seed_ = 0;
  Halves halves_ = Halves::Both;
  BatchVector<Hash> hashes_;
};

/// The stored form of hashes: 16 bytes each, or only the low 8.
void write_hashes(Writer& out, Halves halves, Hashes hashes);
void read_hashes(Reader& in, Halves halves, std::span<Hash> hashes);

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
