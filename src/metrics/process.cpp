#include "metrics/process.h"

#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>

#include "base/clock.h"

namespace bloomgauge {
namespace {

const Millis kStartTime = SystemClock().now();

}  // namespace

ProcessStatus read_process_status() {
  ProcessStatus status{.cpu_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC,
                       .start_time_seconds = to_seconds(kStartTime)};
  std::ifstream("/proc/self/statm") >> status.virtual_bytes >> status.resident_bytes;
  status.virtual_bytes *= static_cast<uint64_t>(getpagesize());
  status.resident_bytes *= static_cast<uint64_t>(getpagesize());
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error)) {
    ++status.open_descriptors;
  }
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  status.most_descriptors = limit.rlim_cur;
  return status;
}

}  // namespace bloomgauge
