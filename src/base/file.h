#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.h"

namespace bloomgauge {

/// The text of the current errno.
std::string system_error_text();

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

/// Waits for one of the `events` of poll(2). Returns false if `timeout` passes first.
bool becomes_ready(int descriptor, short events, Millis timeout);
/// Writes with no buffer, for as long as the reader takes. Returns false, with errno set, on
/// failure.
bool write_all(int descriptor, std::string_view bytes);

/// Throws the current errno as an Error that names the path and the system's reason. Its fault is
/// NoRoom for a full disk, a quota or a size limit, and otherwise Unavailable.
[[noreturn]] void throw_file_error(std::string_view action, const std::string& path);

/// Frees some disk space, or returns false if it has no more to free.
using FreeSpace = std::function<bool()>;

/// An open file. A failed call throws as `throw_file_error` does.
class File {
 public:
  /// `flags` are those of open(2). A new file is private to the user. While the disk is too full to
  /// create or write it, `free_space` is called and the call is tried again.
  File(std::string path, int flags, FreeSpace free_space = {});

  /// Reads on from the last read. Returns 0 at the end.
  size_t read(std::span<char> buffer) const;
  /// Returns the bytes read, which are fewer than asked for at the end of the file.
  size_t read_at(uint64_t offset, std::span<char> buffer) const;
  void write_at(uint64_t offset, std::string_view bytes) const;
  void truncate(uint64_t size) const;
  /// Starts the disk on what `sync` will wait for.
  void begin_sync() const;
  /// Starts the disk on a part, and waits for the parts before it. So the disk's queue stays short,
  /// and the file system's own reads, which hold up writes, do not wait behind a whole large file.
  /// A failure that it throws is not thrown again by `sync`.
  void write_back(uint64_t offset, uint64_t size) const;
  void sync() const;
  /// Frees the system's cached copy of what is on disk, and starts the disk on the rest.
  void evict(uint64_t offset, uint64_t size) const;
  uint64_t size() const;
  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }

 private:
  void require(bool succeeded, std::string_view action) const;

  std::string path_;
  FreeSpace free_space_;
  Descriptor descriptor_;
};

std::string read_file(const std::string& path);
void rename_file(const std::string& from, const std::string& to);
/// Makes the renames and removals in a directory durable.
void sync_directory(const std::string& path);
/// Replaces a file so that a crash leaves the old contents or the new.
void write_file_atomically(const std::string& path, std::string_view contents);

}  // namespace bloomgauge
