#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/file.h"

namespace bloomgauge::exact {

/// A file, mapped for use here and there. The system's page cache holds what is read.
class Mapping {
 public:
  /// While one lives on a thread, a page that the disk cannot give reads as zeros, which fail their
  /// checksum, and what is written to it stays in memory. Otherwise the process would be killed.
  class Access {
   public:
    Access();
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();

    /// Whether this thread has met such a page since.
    bool has_failed() const;

   private:
    int failures_before_;
  };

  enum class Mode { Read, Write };

  /// Maps all from `start`, a multiple of the page size, on. That must not be nothing. The file
  /// need not stay open.
  explicit Mapping(const File& file, Mode mode = Mode::Read, uint64_t start = 0);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::string_view bytes() const { return {data_, size_}; }
  /// These two need Mode::Write.
  std::span<char> writable() const { return {data_, size_}; }
  /// Frees the memory and the disk behind all from `offset`, a multiple of the page size, on.
  void discard_from(uint64_t offset) const;
  bool is_cached(uint64_t offset) const;
  /// Starts the disk on a part, and does not wait for it.
  void request(uint64_t offset, uint64_t size) const;
  /// Stops the cached pages from counting as this process's resident memory, until they are next
  /// read. It takes a few milliseconds for each gigabyte.
  void release() const;

 private:
  char* data_;
  uint64_t size_;
};

}  // namespace bloomgauge::exact
