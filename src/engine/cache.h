#pragma once

#include <functional>
#include <span>

#include "engine/resource.h"

namespace bloomgauge {

enum class Outcome : uint8_t { Hit, BloomMiss, MissBloomFp };
constexpr auto names_of(Outcome /*any*/) {
  return std::array{"HIT", "BLOOM_MISS", "MISS_BLOOM_FP"};
}

struct Put {
  std::string_view key;
  std::string_view value;
  Millis ttl = 0;  ///< Zero takes the cache's own.
};

/// A filter in front of values, wherever they live. A call that throws has changed nothing.
class Cache : public Resource {
 public:
  /// Called once a key, in order. The value is valid only during the call.
  using Receiver = std::function<void(Outcome, std::string_view value)>;

  using Resource::Resource;

  virtual void get(Keys keys, const Receiver& receive) = 0;
  virtual void put(std::span<const Put> puts) = 0;
  virtual void invalidate(Keys keys) = 0;
  /// Clears the stale bits, keeping m and k, and returns the number of live keys.
  virtual uint64_t rebuild() = 0;

 protected:
  void count_lookups(const CacheStats& batch);
  CacheStats stats() const { return {hits_, bloom_misses_, misses_}; }
  void write_stats(Writer& out) const;
  void read_stats(Reader& in);

 private:
  std::atomic<uint64_t> hits_{0};
  std::atomic<uint64_t> bloom_misses_{0};
  std::atomic<uint64_t> misses_{0};
};

}  // namespace bloomgauge
