#include "metrics/process.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>

#include "base/clock.h"

namespace bloomgauge {
namespace {

const Millis kStartTime = SystemClock().now();

uint64_t count_descriptors() {
  // From Linux 6.2 the folder's size is the count. Listing it costs more with each connection.
  struct stat folder {};
  if (stat("/proc/self/fd", &folder) == 0 && folder.st_size > 0) return folder.st_size;
  uint64_t count = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error)) {
    ++count;
  }
  return count;
}

}  // namespace

ProcessStatus read_process_status() {
  ProcessStatus status{.cpu_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC,
                       .start_time_seconds = to_seconds(kStartTime)};
  std::ifstream("/proc/self/statm") >> status.virtual_bytes >> status.resident_bytes;
  status.virtual_bytes *= static_cast<uint64_t>(getpagesize());
  status.resident_bytes *= static_cast<uint64_t>(getpagesize());
  status.open_descriptors = count_descriptors();
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  status.most_descriptors = limit.rlim_cur;
  return status;
}

}  // namespace bloomgauge
