#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace bloomgauge::exact {

/// The name of a run on disk. The file is removed when the last of these goes, unless a data file
/// lists it. Thread-safe.
class RunFile {
 public:
  /// With an empty path, the run is kept in memory.
  RunFile(uint64_t id, std::string path) : id_(id), path_(std::move(path)) {}
  RunFile(const RunFile&) = delete;
  RunFile& operator=(const RunFile&) = delete;
  ~RunFile();

  uint64_t id() const { return id_; }
  const std::string& path() const { return path_; }
  /// Zero until it has been written.
  uint64_t size() const { return size_; }
  void set_size(uint64_t size) { size_ = size; }

  /// Makes the written file durable, once. After a failure it always fails, because the system may
  /// have dropped what it could not write.
  void sync();
  void list() { ++listings_; }
  void unlist() { --listings_; }

 private:
  const uint64_t id_;
  const std::string path_;
  std::atomic<uint64_t> size_{0};
  std::atomic<int> listings_{0};
  std::atomic<bool> is_synced_{false};
  std::atomic<bool> is_unsound_{false};
};

using RunFiles = std::vector<std::shared_ptr<RunFile>>;

}  // namespace bloomgauge::exact
