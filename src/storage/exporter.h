#pragma once

#include <memory>
#include <string>

#include "catalog/snapshot.h"

namespace bloomgauge {

/// Yields a filter or cache in the byte format, a piece at a time, while it goes on serving.
class Exporter {
 public:
  struct Piece {
    std::string_view bytes;  ///< Valid until the next `read`.
    bool is_last;
  };

  /// Changes made while the reader lags wait in memory, at the cost of `buffers`.
  Exporter(std::shared_ptr<Holder> holder, Budget& buffers);

  /// Throws if the reader fell too far behind, or the contents were replaced or deleted.
  Piece read();

  // These are the two halves of `read`, for a reader that must act at the very end of the stream.
  /// Once `is_last` is set the contents are whole, but their changes go on following.
  Piece step();
  /// Calls `last` with the bytes that are left, while writes are paused.
  void finish(const std::function<void(std::string_view rest)>& last);

 private:
  void take_pending() EXCLUDES(mutex_);
  void append(std::string_view record) EXCLUDES(mutex_);

  const std::shared_ptr<Holder> holder_;
  std::string yielded_;
  Mutex mutex_;
  std::string pending_ GUARDED_BY(mutex_);
  Reservation memory_ GUARDED_BY(mutex_);
  uint64_t offset_ GUARDED_BY(mutex_);
  Snapshot snapshot_;
};

}  // namespace bloomgauge
