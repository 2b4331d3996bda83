#pragma once

#include "engine/guard.h"
#include "redis/put_log.h"
#include "redis/shared.h"

namespace bloomgauge::redis {

/// A cache whose values are in the store, behind a filter in each sidecar. Unlike a local one, a
/// write that throws may have changed some of its keys.
///
/// A put stores its values and then logs their hashes. A filter is built from a scan that starts
/// after a known place in that log, plus all that is logged from there on, so it has every key
/// whose put was acknowledged. It is trusted only while the log was read to its end within
/// kMostLag.
class SharedCache final : public Shared<Cache> {
 public:
  static constexpr Millis kMostLag = kSecond;

  using Shared::Shared;

  void require_available() const override;
  void get(Keys keys, const Receiver& receive) override;
  void put(std::span<const Put> puts) override;
  void invalidate(Keys keys) override;

  // shared_cache_filter.cpp
  uint64_t rebuild() override;
  /// Reads the log to its end. Call many times within kMostLag.
  void catch_up();
  /// Rebuilds the filter if it has missed puts, is nearly full, or has other settings.
  void rebuild_if_due();

 private:
  /// This sidecar's filter.
  struct Front {
    Guard guard;
    DistinctCounter keys;
    Settings settings;  ///< That it was sized for.
    uint64_t gaps;      ///< The value of gaps_ when it was built.
    uint64_t keys_at_first;
  };

  void require_supported(const Settings& settings) const override;
  void build(Definition& definition) override;
  void demolish(uint64_t incarnation) override { log_of(incarnation).erase(); }
  void clear() override;
  void vet(const Definition& next) override;
  bool follow(const Definition& definition) override;
  void warm_up() override { rebuild_if_due(); }
  void describe_data(Status& status) const override;
  void write_counts(Writer& out) const override { write_stats(out); }
  void read_counts(Reader& in) override { read_stats(in); }

  PutLog log_of(uint64_t incarnation) const { return {store().client(), name(), incarnation}; }
  std::string value_key(std::string_view key) const;
  std::vector<uint8_t> pass_filter(Keys keys, const Definition& definition);
  struct Glimpse;
  std::vector<Glimpse> glimpse(Keys keys, std::span<const uint8_t> passed);
  void get_some(Keys keys, std::span<const uint8_t> passed, const Receiver& receive,
                CacheStats& stats);
  void log_puts(Keys keys, Definition definition);
  void put_some(std::span<const Put> puts);
  uint64_t erase(Keys keys);

  // shared_cache_filter.cpp
  void read_log(const Definition& definition);
  uint64_t build_front(bool keeps_size);
  std::vector<Hash> stored_hashes(uint64_t seed, Reservation& memory) const;
  // These are called with the lock held.
  void learn(Hashes hashes);
  bool is_trusted() const;
  bool is_rebuild_due() const;

  std::mutex log_mutex_;      // Held while the log is read.
  std::mutex rebuild_mutex_;  // Held through a rebuild.
  std::atomic<Millis> next_rebuild_{0};
  FpMeter meter_;
  // Under the lock:
  uint64_t log_incarnation_ = 0;  // Of the log that position_ is in, or zero.
  PutLog::Position position_;
  uint64_t gaps_ = 0;  // How often its place in the log was lost.
  std::chrono::steady_clock::time_point caught_up_;
  std::optional<Front> front_;
  std::optional<std::vector<Hash>> put_during_rebuild_;
};

}  // namespace bloomgauge::redis
