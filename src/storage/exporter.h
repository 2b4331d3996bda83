#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "engine/snapshot.h"

namespace bloomgauge {

/// Yields a filter or cache in the byte format, a piece at a time, while it goes on serving.
class Exporter {
 public:
  /// Changes made while the reader lags wait in memory, at the cost of `buffers`.
  Exporter(std::shared_ptr<Resource> resource, Budget& buffers);

  /// Appends the next bytes. Returns false once it has appended the last.
  bool read(std::string& out);

 private:
  void append(std::string_view record);

  std::shared_ptr<Resource> resource_;
  std::mutex mutex_;
  std::string pending_;
  Reservation pending_memory_;
  uint64_t offset_;
  Snapshot snapshot_;
};

}  // namespace bloomgauge
