#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"

namespace bloomgauge {

/// Cuts a file of one key a line, of any length, into request bodies.
class KeyFile {
 public:
  struct Piece {
    std::string body;
    uint64_t lines = 0;
    uint64_t bytes = 0;  ///< Of the file.
  };

  /// "-" is standard input.
  explicit KeyFile(const std::string& path);

  /// Zero for a pipe.
  uint64_t size() const { return size_; }

  /// Empty at the end. A line that cannot be a key throws, once all before it have been returned.
  std::optional<Piece> next();

 private:
  void fill();
  void check_start();
  /// Why the line cannot be a key, or nothing.
  static std::string flaw_in(std::string_view line);

  std::string name_;
  std::optional<File> file_;
  int descriptor_ = 0;
  uint64_t size_ = 0;
  std::string unsent_;
  uint64_t lines_ = 0;
  bool has_ended_ = false;
};

}  // namespace bloomgauge
