#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/file.h"
#include "base/mutex.h"

namespace bloomgauge {

/// A log of bounded size, kept as numbered segments of which the oldest are dropped. Each record
/// begins with its time. Thread-safe; `append` touches no disk.
class RecordRing {
 public:
  struct Status {
    uint64_t bytes = 0;
    uint64_t limit = 0;
    std::optional<Millis> oldest;
    bool has_wrapped = false;
  };

  /// Segments are files named `prefix`-NUMBER, or are held in memory if `prefix` is empty.
  RecordRing(std::string prefix, uint64_t limit);

  /// Queues a record that stands for `items`. Returns the bytes now queued.
  size_t append(std::string_view record, uint64_t items);
  /// Whether so much is queued that the disk is not keeping up, and more should be dropped.
  bool is_backed_up() const;
  void drop(uint64_t items) { dropped_items_ += items; }
  /// Writes the queue out. What cannot be written is counted as dropped.
  void flush();
  /// Keeps the log within `bytes` of the disk from now on, even if its limit is higher.
  void fit_in(uint64_t bytes);
  /// Drops the oldest segment, or returns false if there is none.
  bool give_way();

  /// Visits records from the newest back to about `since`, until `visit` returns false. Returns
  /// false if it had to pass over a damaged part.
  bool read_back(Millis since, const std::function<bool(std::string_view record)>& visit);

  Status status() const;
  uint64_t dropped_items() const { return dropped_items_; }

 private:
  struct Segment {
    uint64_t number = 0;
    Millis first_time = 0;
    uint64_t size = 0;
    std::string contents;  // Empty if the segment is a file.
  };

  std::string path_of(uint64_t number) const;
  void find_segments() REQUIRES(segments_mutex_);
  void write(std::string& queue, uint64_t& items) REQUIRES(segments_mutex_);
  void make_room(uint64_t bytes, size_t segments_to_keep) REQUIRES(segments_mutex_);
  void drop_oldest() REQUIRES(segments_mutex_);
  uint64_t limit() const REQUIRES(segments_mutex_) { return std::min(limit_, room_); }
  void evict_finished() const REQUIRES(segments_mutex_);
  void publish_status() REQUIRES(segments_mutex_);

  const std::string prefix_;
  const uint64_t limit_;

  mutable Mutex queue_mutex_;
  /// Records that wait for `flush`, each after a gap that its frame will fill.
  std::string queue_ GUARDED_BY(queue_mutex_);
  Status status_ GUARDED_BY(queue_mutex_);

  /// Held through disk work. Take it before `queue_mutex_`.
  Mutex segments_mutex_;
  std::string writing_ GUARDED_BY(segments_mutex_);
  std::deque<Segment> segments_ GUARDED_BY(segments_mutex_);
  uint64_t next_number_ GUARDED_BY(segments_mutex_) = 0;
  uint64_t bytes_ GUARDED_BY(segments_mutex_) = 0;
  uint64_t room_ GUARDED_BY(segments_mutex_) = std::numeric_limits<uint64_t>::max();
  /// Whether records can still be appended to the last segment.
  bool is_open_ GUARDED_BY(segments_mutex_) = false;
  bool failing_ GUARDED_BY(segments_mutex_) = false;
  std::atomic<uint64_t> dropped_items_{0};
};

}  // namespace bloomgauge
