#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/periodic.h"
#include "storage/record_ring.h"
#include "structure/skip.h"

namespace bloomgauge {

class Timeline;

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
/// space to themselves, so that bulk traffic cannot push them out. The log never holds more of
/// a disk than it leaves free.
class SkipLog final : public SkipSink {
 public:
  struct Found {
    std::vector<Skip> skips;  ///< Newest first.
    uint64_t text_bytes = 0;  ///< Of the keys and contexts met on the way.
    bool damaged = false;     ///< Part of the log could not be read.
  };

  /// The most memory that a search takes for a segment and for the text that it finds.
  static constexpr uint64_t kSearchBytes = 12 << 20;

  /// Kept in memory if `directory` is empty. If skips are recorded in the time of a `timeline`,
  /// queries and results are converted, and so are in wall time.
  SkipLog(const std::string& directory, uint64_t limit, const Timeline* timeline = nullptr);
  ~SkipLog() override;

  void record(const Skips& skips) override;
  /// Writes out what is queued, as a background thread does several times a second.
  void flush();
  /// Frees some of the disk, oldest first and skips with a context last. Returns false if the log
  /// is empty.
  bool give_way();
  Found search(SkipQuery query);
  SkipLogStatus status() const;

 private:
  void fit_to_disk();
  Millis lead() const;

  const std::string directory_;
  const Timeline* timeline_;
  RecordRing plain_;
  RecordRing with_context_;
  std::atomic<uint64_t> skips_{0};
  std::optional<Periodic> writer_;
};

}  // namespace bloomgauge
