#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/periodic.h"
#include "storage/record_queue.h"
#include "storage/record_ring.h"
#include "storage/skip_search.h"
#include "structure/skip.h"

namespace bloomgauge {

class Timeline;

struct SkipLogStatus {
  RecordRing::Status plain;
  RecordRing::Status with_context;
  uint64_t skips = 0;
  uint64_t dropped = 0;
};

/// Every "seen" answer of every filter. Those with a context have a quarter of the space to
/// themselves, so that bulk traffic cannot push them out. The log never holds more of a disk than
/// it leaves free.
///
/// A request leaves its skips in a queue. One thread sorts them from there into each filter's
/// segments, and another indexes the finished segments when a core has nothing else to do.
class SkipLog final : public SkipSink {
 public:
  /// Kept in memory if `directory` is empty. If skips are recorded in the time of a `timeline`,
  /// queries and results are converted, and so are in wall time.
  SkipLog(const std::string& directory, uint64_t limit, const Timeline* timeline = nullptr);
  ~SkipLog() override;

  void record(const Skips& skips) override;
  void forget(std::string_view name) override;
  /// Writes out what is queued, as a background thread does each second.
  void flush();
  /// The same, and removes the queue's files. Skips that come later do not survive the process.
  void close();
  /// Frees some of the disk, and skips with a context last. Returns false if the log is empty.
  bool give_way();
  /// The log must outlive the search.
  std::unique_ptr<SkipSearch> search(SkipQuery query);
  SkipLogStatus status() const;

 private:
  class Sorter;
  /// Where a round's records come from. Part of any but the live queue's may be stored already.
  enum class Origin { Queue, RecoveredQueue, Version1 };

  void migrate_version_1() REQUIRES(writing_);
  bool store(uint64_t round, std::span<const std::string_view> records, Origin origin)
      REQUIRES(writing_);
  void note_failure(std::string_view reason) REQUIRES(writing_);
  /// What the log may take of the disk, or nothing if that is unknown.
  std::optional<uint64_t> room() const REQUIRES(writing_);
  void fit_to_disk() REQUIRES(writing_);
  void index();
  Millis lead() const;

  const std::string directory_;
  const Timeline* timeline_;
  RecordRing plain_;
  RecordRing with_context_;
  std::optional<RecordQueue> queue_;
  std::atomic<uint64_t> skips_{0};
  std::atomic<uint64_t> dropped_{0};
  std::atomic<bool> is_stopping_{false};

  /// Held while the queue is drained. Take it before the lock of a ring.
  Mutex writing_;
  bool is_failing_ GUARDED_BY(writing_) = false;
  /// The size of each file of format version 1 that is still to be migrated, by name.
  std::map<std::string, uint64_t> unmigrated_ GUARDED_BY(writing_);
  /// The filters whose skips in those files must not come back.
  std::set<std::string, std::less<>> deleted_during_migration_ GUARDED_BY(writing_);

  std::optional<Periodic> indexer_;
  std::optional<Periodic> writer_;
};

}  // namespace bloomgauge
