#include "base/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace bloomgauge {
namespace {

bool is_disk_full() { return errno == ENOSPC || errno == EDQUOT; }

/// Returns the result of a system call, which is repeated while it fails for lack of space.
template <class Call>
auto with_space(const FreeSpace& free_space, Call call) {
  // It is tried once more when nothing is left to free, since another thread may have freed some.
  for (bool may_free = static_cast<bool>(free_space);; may_free = free_space()) {
    const auto result = call();
    if (result >= 0 || !may_free || !is_disk_full()) return result;
  }
}

}  // namespace

std::string system_error_text() { return std::generic_category().message(errno); }

void throw_file_error(std::string_view action, const std::string& path) {
  const Fault fault = is_disk_full() || errno == EFBIG ? Fault::NoRoom : Fault::Unavailable;
  throw Error(fault, "cannot {} {}: {}", action, path, system_error_text());
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

bool becomes_ready(int descriptor, short events, Millis timeout) {
  pollfd wanted{descriptor, events, 0};
  return poll(&wanted, 1, static_cast<int>(std::clamp<Millis>(timeout, 0, INT_MAX))) != 0;
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {
      becomes_ready(descriptor, POLLOUT, kNever);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

File::File(std::string path, int flags, FreeSpace free_space)
    : path_(std::move(path)),
      free_space_(std::move(free_space)),
      descriptor_(
          with_space(free_space_, [&] { return open(path_.c_str(), flags | O_CLOEXEC, 0600); })) {
  require(static_cast<bool>(descriptor_), "open");
}

void File::require(bool succeeded, std::string_view action) const {
  if (!succeeded) throw_file_error(action, path_);
}

size_t File::read(std::span<char> buffer) const {
  const ssize_t count = ::read(descriptor(), buffer.data(), buffer.size());
  require(count >= 0, "read");
  return static_cast<size_t>(count);
}

size_t File::read_at(uint64_t offset, std::span<char> buffer) const {
  const ssize_t count =
      pread(descriptor(), buffer.data(), buffer.size(), static_cast<off_t>(offset));
  require(count >= 0, "read");
  return static_cast<size_t>(count);
}

void File::write_at(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = with_space(free_space_, [&] {
      return pwrite(descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    });
    require(count > 0, "write");
    bytes.remove_prefix(static_cast<size_t>(count));
    offset += static_cast<uint64_t>(count);
  }
}

void File::truncate(uint64_t size) const {
  require(ftruncate(descriptor(), static_cast<off_t>(size)) == 0, "truncate");
}

void File::begin_sync() const { sync_file_range(descriptor(), 0, 0, SYNC_FILE_RANGE_WRITE); }

void File::write_back(uint64_t offset, uint64_t size) const {
  const auto start = static_cast<off_t>(offset);
  sync_file_range(descriptor(), start, static_cast<off_t>(size), SYNC_FILE_RANGE_WRITE);
  // Some sandboxes lack this call, and then `sync` does all the waiting.
  require(start == 0 || sync_file_range(descriptor(), 0, start, SYNC_FILE_RANGE_WAIT_BEFORE) == 0 ||
              errno == ENOSYS,
          "sync");
}

void File::sync() const { require(fdatasync(descriptor()) == 0, "sync"); }

void File::evict(uint64_t offset, uint64_t size) const {
  posix_fadvise(descriptor(), static_cast<off_t>(offset), static_cast<off_t>(size),
                POSIX_FADV_DONTNEED);
}

uint64_t File::size() const {
  struct stat status {};
  require(fstat(descriptor(), &status) == 0, "examine");
  return static_cast<uint64_t>(status.st_size);
}

std::string read_file(const std::string& path) {
  const File file(path, O_RDONLY);
  std::string contents;
  contents.reserve(file.size());
  std::array<char, 65536> buffer{};
  while (const size_t count = file.read(buffer)) contents.append(buffer.data(), count);
  return contents;
}

void rename_file(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) throw_file_error("rename", from);
}

void sync_directory(const std::string& path) { File(path, O_RDONLY | O_DIRECTORY).sync(); }

void write_file_atomically(const std::string& path, std::string_view contents) {
  const std::string draft = path + ".tmp";
  const File file(draft, O_WRONLY | O_CREAT | O_TRUNC);
  file.write_at(0, contents);
  file.sync();
  rename_file(draft, path);
}

}  // namespace bloomgauge
