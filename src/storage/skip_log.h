#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/periodic.h"
#include "engine/skip.h"
#include "storage/record_ring.h"

namespace bloomgauge {

/// One "seen" answer.
struct Skip {
  Millis time = 0;
  uint64_t digest = 0;
  double estimated_fp_rate = 0;
  Verdict verdict = Verdict::Unknown;
  std::string context;
  std::string traceparent;
  std::optional<std::string> key;  ///< Kept only with a context.
};

struct SkipQuery {
  std::string_view filter;
  std::optional<Hash> key;
  Millis since = 0;
  Millis until = kNever;
  size_t limit = 100;
};

struct SkipLogStatus {
  RecordRing::Status plain;
  RecordRing::Status with_context;
  uint64_t skips = 0;
  uint64_t dropped = 0;
};

/// Every "seen" answer of every filter, oldest out. Those with a context have a quarter of the
/// space to themselves, so that bulk traffic cannot push them out.
class SkipLog final : public SkipSink {
 public:
  struct Found {
    std::vector<Skip> skips;  ///< Newest first.
    uint64_t text_bytes = 0;  ///< Of the keys and contexts met on the way.
    bool damaged = false;     ///< Part of the log could not be read.
  };

  /// The most memory that a search takes for a segment and for the text that it finds.
  static constexpr uint64_t kSearchBytes = 12 << 20;

  /// Kept in memory if `directory` is empty.
  SkipLog(const std::string& directory, uint64_t limit);
  ~SkipLog() override;

  void record(const Skips& skips) override;
  /// Writes out what is queued, as a background thread does several times a second.
  void flush();
  Found search(const SkipQuery& query);
  SkipLogStatus status() const;

 private:
  RecordRing plain_;
  RecordRing with_context_;
  std::atomic<uint64_t> skips_{0};
  std::optional<Periodic> writer_;
};

}  // namespace bloomgauge
