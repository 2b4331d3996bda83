#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "structure/fp_meter.h"
#include "structure/settings.h"

namespace bloomgauge {

/// What the counters that never reset count. For a cache, Seen is a hit and Unseen a BLOOM_MISS.
enum class Event : uint8_t {
  Seen,
  Unseen,
  MissBloomFp,
  Add,
  Remove,
  Refusal,
  Rotation,
  Growth,
  Rebuild,
  Eviction,
  Forgotten,
  FalsePositive,
  TrueNegative,
  ClaimGranted,
  ClaimBusy,
  ClaimDone,
  LeaseExpired,
};

constexpr size_t kEvents = static_cast<size_t>(Event::LeaseExpired) + 1;

struct EventCounts {
  double operator[](Event event) const { return counts[static_cast<size_t>(event)]; }

  std::array<double, kEvents> counts{};
};

/// EventCounts that many threads add to.
class LiveEventCounts {
 public:
  template <class Number>
  void add(Event event, Number times) {
    if (times != 0) counts_[static_cast<size_t>(event)] += static_cast<double>(times);
  }
  EventCounts read() const {
    EventCounts now;
    std::copy(counts_.begin(), counts_.end(), now.counts.begin());
    return now;
  }

 private:
  std::array<std::atomic<double>, kEvents> counts_{};
};

/// The reply to STATS. Every lookup that passes the filter and finds nothing is both a miss and a
/// bloom_fp, so one number serves for the two.
struct CacheStats {
  uint64_t hits = 0;
  uint64_t bloom_misses = 0;
  uint64_t misses = 0;
};

enum class Health : uint8_t { Ok, Warning, Critical };
constexpr auto names_of(Health /*any*/) { return std::array{"ok", "warning", "critical"}; }

/// All that is known of one filter or cache at one moment. JSON, metrics, the status page and the
/// command line all read this. An empty field is unknown or does not apply, and is left out.
struct Status {
  std::string name;
  std::string source = "local";
  /// Tells it from another filter with the same source and name. Usually empty.
  std::string source_suffix;
  Settings settings;
  /// Why it answers 503. If set, only the name and `settings.type` mean anything.
  std::string unavailable;

  uint64_t n = 0;
  /// A report may leave `n` unknown. It is then 0.
  bool is_n_known = true;
  uint64_t capacity = 0;
  uint64_t generations = 1;
  uint64_t memory_bytes = 0;  ///< Unknown if it is 0 for a reported filter.
  /// The keys that are claimed now.
  std::optional<uint64_t> claims;
  std::optional<uint64_t> m;
  std::optional<uint32_t> k;
  std::optional<double> fill;
  std::optional<double> target_fp_rate;
  /// The target that it had already passed when that was loosened.
  std::optional<double> broken_target;
  std::optional<double> estimated_fp_rate;
  std::optional<Measurement> measured;
  std::optional<uint64_t> distinct_keys;
  std::optional<double> expected_wrong_skips;
  /// For a filter that ages out: every key added this far back is still held.
  std::optional<Millis> retention;

  struct Contents {
    CacheStats stats;
    uint64_t entries = 0;
    uint64_t bytes = 0;  ///< What max_bytes bounds.
  };
  std::optional<Contents> cache;
  /// An exact filter's Bloom filters, and the runs on disk that they guard.
  struct Guarded {
    CacheStats stats;
    double fp_rate = 0;
    uint64_t disk_bytes = 0;
    std::string damage;
    /// Why its runs cannot be written or merged.
    std::string failure;
  };
  std::optional<Guarded> guarded;
  /// What is wrong with the store of a shared one, or the reporter of a reported one, and what to
  /// do.
  std::string store_warning;
  /// For exactly the reported filters: the time since the last report.
  std::optional<Millis> report_age;
  /// For a shared one: it is unavailable because the store lost writes that no sidecar holds.
  bool has_lost_writes = false;

  EventCounts events;
  /// Why the last write was refused, if that was recent and none has succeeded since.
  std::string refusal;
  bool is_refusal_for_capacity = false;
  /// Why its entry in the config file could not be applied.
  std::string config_error;

  /// Whether it is someone else's filter, which this process watches or is sent reports of.
  bool is_watched() const { return source != "local" && !settings.shared; }
  /// Where it lives, for use in a sentence.
  std::string_view place() const {
    return report_age && source == "reported" ? std::string_view("its application") : source;
  }
  /// The lookups of a cache or an exact filter, or null.
  const CacheStats* stats() const {
    if (cache) return &cache->stats;
    return guarded ? &guarded->stats : nullptr;
  }
  /// The source as labels and listings give it.
  std::string listed_source() const { return source + source_suffix; }
  bool is_memory_known() const { return !report_age || memory_bytes != 0; }
  double saturation() const {
    return capacity == 0 ? 0 : static_cast<double>(n) / static_cast<double>(capacity);
  }
};

/// What would cure a filter or cache. server/remedies.h turns each into commands.
enum class Cure : uint8_t {
  None,        ///< It needs none, or none that a request could bring.
  Enlarge,     ///< It can still make room and keep every key.
  ClearStale,  ///< A cache's live keys would fit, if its filter were rebuilt.
  Refill,      ///< The bits already set have spent its target.
  Retighten,   ///< It is past the target that it had before that was loosened.
  Reseed,      ///< Its keys collide more often than chance allows.
  Grow,        ///< Its fixed memory cuts its window short.
  Repair,      ///< Some of its runs are damaged.
  Restore,     ///< It could not be loaded, so not even its settings are known.
  AcceptLoss,  ///< Its store has lost writes.
  Replace,     ///< It lives elsewhere, and must be made larger there.
  ResumeReports,
};

struct Assessment {
  Health health;
  std::string advice;  ///< One sentence: what is wrong, and what to do.
  Cure cure = Cure::None;
};
Assessment assess(const Status& status);

}  // namespace bloomgauge
