#pragma once

#include <cstdint>
#include <string_view>

#include "base/file.h"

namespace bloomgauge::exact {

/// A whole file, mapped for reading here and there. The system's page cache holds what is read.
class Mapping {
 public:
  /// While one lives on a thread, a page that the disk cannot give reads as zeros, which fail their
  /// checksum. Otherwise the process would be killed.
  class Access {
   public:
    Access();
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();
  };

  /// The file must not be empty, and need not stay open.
  explicit Mapping(const File& file);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::string_view bytes() const { return {data_, size_}; }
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
