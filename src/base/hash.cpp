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

namespace {

BLOOMGAUGE_PER_CPU void fill_both(Keys keys, uint64_t seed, Hash* hashes) {
  for (const std::string_view key : keys) *hashes++ = hash_key(key, seed);
}

BLOOMGAUGE_PER_CPU void fill_low(Keys keys, uint64_t seed, Hash* hashes) {
  for (const std::string_view key : keys) *hashes++ = {hash_key(key, seed).low, 0};
}

}  // namespace

BatchVector<Hash> hash_keys(Keys keys, uint64_t seed) {
  BatchVector<Hash> hashes(keys.size());
  fill_both(keys, seed, hashes.data());
  return hashes;
}

LazyHashes::LazyHashes(Keys keys, uint64_t seed, Halves halves)
    : keys_(keys), seed_(seed), halves_(halves), hashes_(keys.size()) {
  (halves == Halves::Low ? fill_low : fill_both)(keys, seed, hashes_.data());
}

LazyHashes::LazyHashes(Hashes hashes, uint64_t seed)
    : is_sealed_(true), seed_(seed), hashes_(hashes.begin(), hashes.end()) {}

LazyHashes::LazyHashes(Reader& in) : is_sealed_(true), seed_(in.get<uint64_t>()) {
  halves_ = in.get<bool>() ? Halves::Both : Halves::Low;
  hashes_.resize(in.get_count(halves_ == Halves::Both ? 16 : 8));
  read_hashes(in, halves_, hashes_);
}

void LazyHashes::write(Writer& out) {
  out.put(seed_, halves_ == Halves::Both, static_cast<uint32_t>(hashes_.size()));
  write_hashes(out, halves_, hashes_);
  is_sealed_ = true;
}

BLOOMGAUGE_PER_CPU void write_hashes(Writer& out, Halves halves, Hashes hashes) {
  if (halves == Halves::Both)
    return out.put_raw({reinterpret_cast<const char*>(hashes.data()), hashes.size_bytes()});
  char* at = out.extend(hashes.size() * 8);
  for (size_t i = 0; i < hashes.size(); ++i) store(at + i * 8, hashes[i].low);
}

void read_hashes(Reader& in, Halves halves, std::span<Hash> hashes) {
  const size_t width = halves == Halves::Both ? 16 : 8;
  const char* at = in.get_raw(hashes.size() * width).data();
  for (size_t i = 0; i < hashes.size(); ++i, at += width)
    hashes[i] = {load<uint64_t>(at), width == 8 ? 0 : load<uint64_t>(at + 8)};
}

void LazyHashes::require(Halves halves) {
  if (halves <= halves_) return;
  if (is_sealed_) throw OutdatedHashes();
  halves_ = halves;
  fill_both(keys_, seed_, hashes_.data());
}

uint64_t checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t random_word() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace bloomgauge
