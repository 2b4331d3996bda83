#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <random>

#include "base/cpu.h"
#include "base/huge_pages.h"

namespace bloomgauge {

Hash hash_key(std::string_view key, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(key.data(), key.size(), seed);
  return {hash.low64, hash.high64};
}

namespace {

BLOOMGAUGE_PER_CPU void fill_both(Keys keys, uint64_t seed, Hash* hashes) {
  for (const std::string_view key : keys) *hashes++ = hash_key(key, seed);
}

BLOOMGAUGE_PER_CPU void fill_low(Keys keys, uint64_t seed, Hash* hashes) {
  for (const std::string_view key : keys) *hashes++ = {hash_key(key, seed).low, 0};
}

}  // namespace

std::vector<Hash> hash_keys(Keys keys, uint64_t seed) {
  std::vector<Hash> hashes = batch_vector<Hash>(keys.size());
  fill_both(keys, seed, hashes.data());
  return hashes;
}

LazyHashes::LazyHashes(Keys keys, uint64_t seed, Halves halves)
    : keys_(keys), seed_(seed), halves_(halves), hashes_(new Hash[keys.size()]) {
  prefer_huge_pages(hashes_.get(), all().size_bytes());
  (halves == Halves::Low ? fill_low : fill_both)(keys, seed, hashes_.get());
}

void LazyHashes::require(Halves halves) {
  if (halves <= halves_) return;
  halves_ = halves;
  fill_both(keys_, seed_, hashes_.get());
}

uint64_t checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t random_word() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace bloomgauge
