// Loaded into the server with LD_PRELOAD, this makes the disk stall for one file. stalls.py is the
// other half.
//
// While the folder STALL_DISK_FOLDER has a file named write.NAME or sync.NAME, each write or sync
// of a file named NAME waits. A call that waits says so, by making write.NAME.waiting or
// sync.NAME.waiting. All the runs of filter F go by the name F.run. If write.NAME holds a number,
// writes of fewer bytes pass.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace {

void wait_while_stalled(const char* call, int descriptor, size_t size = 0) {
  const char* const folder = std::getenv("STALL_DISK_FOLDER");
  std::error_code error;
  const auto file =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), error);
  if (folder == nullptr || error) return;
  const auto name =
      file.extension() == ".run" ? file.stem().stem().concat(".run") : file.filename();
  const std::string order = std::string(folder) + "/" + call + "." + name.string();
  if (access(order.c_str(), F_OK) != 0) return;
  size_t least = 0;
  std::ifstream(order) >> least;
  if (size < least) return;
  close(open((order + ".waiting").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  while (access(order.c_str(), F_OK) == 0) usleep(1000);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved names.
extern "C" ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  wait_while_stalled("write", descriptor, size);
  return syscall(SYS_pwrite64, descriptor, bytes, size, offset);
}

extern "C" int fdatasync(int descriptor) {
  wait_while_stalled("sync", descriptor);
  return static_cast<int>(syscall(SYS_fdatasync, descriptor));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
