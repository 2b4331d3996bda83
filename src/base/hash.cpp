#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <random>

#include "base/cpu.h"

namespace bloomgauge {

Hash hash_key(std::string_view key, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(key.data(), key.size(), seed);
  return {hash.low64, hash.high64};
}

BLOOMGAUGE_PER_CPU std::vector<Hash> hash_keys(Keys keys, uint64_t seed) {
  std::vector<Hash> hashes(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) hashes[i] = hash_key(keys[i], seed);
  return hashes;
}

uint64_t checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t random_word() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace bloomgauge
