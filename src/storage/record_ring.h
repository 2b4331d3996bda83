#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/file.h"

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
    std::string contents;  // Without a prefix.
  };

  std::string path_of(uint64_t number) const;
  void find_segments();
  void write(std::string& queue, uint64_t& items);
  void make_room(uint64_t bytes, size_t segments_to_keep);
  void drop_oldest();
  uint64_t limit() const { return std::min(limit_, room_); }
  void evict_finished() const;
  void publish_status();

  const std::string prefix_;
  const uint64_t limit_;

  mutable std::mutex queue_mutex_;
  std::string queue_;  // Records behind frames that do not know their offsets yet.
  Status status_;

  std::mutex segments_mutex_;
  std::string writing_;
  std::deque<Segment> segments_;
  uint64_t next_number_ = 0;
  uint64_t bytes_ = 0;
  uint64_t room_ = std::numeric_limits<uint64_t>::max();
  bool is_open_ = false;  // Whether the last segment takes more.
  bool failing_ = false;
  std::atomic<uint64_t> dropped_items_{0};
};

}  // namespace bloomgauge
