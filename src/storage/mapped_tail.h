#pragma once

#include <optional>
#include <string_view>

#include "base/file.h"
#include "exact/mapping.h"

namespace bloomgauge {

/// Zeros that are written ahead of a busy journal's records. A file system lengthens a file more
/// cheaply in large steps, and a short record can be copied into a mapping of the zeros, with no
/// system call. It is then in the system's page cache, so it survives kill -9 just as a write does.
class MappedTail {
 public:
  /// Readies `offset`, where the last record ended, for the next. Returns true if it has also
  /// written that. Otherwise the caller must, and so meets any error of the disk.
  bool take(const File& file, uint64_t offset, std::string_view record);

  /// Frees the mapping until the journal shows again that it is busy. Call it each second.
  void rest();
  /// Whether the file may have zeros after its last record.
  bool is_open() const { return end_ != 0; }
  /// Lets go of the file, and leaves any zeros to the caller.
  void close();

 private:
  void lengthen(const File& file, uint64_t offset);
  bool copy(const File& file, uint64_t offset, std::string_view record);

  std::optional<exact::Mapping> mapping_;
  uint64_t mapped_from_ = 0;
  uint64_t end_ = 0;
  uint64_t records_ = 0;
};

}  // namespace bloomgauge
