#include "cli/machine.h"

#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/text.h"
#include "base/units.h"

namespace bloomgauge::machine {
namespace {

/// The folders of this process's cgroup and of all above it, in version 2 and in version 1's tree
/// for `controller`. Each may set a limit, and some may not exist.
std::vector<std::filesystem::path> cgroup_folders(std::string_view controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    std::string_view path = line;
    take_until(path, ':');
    const std::string_view controllers = take_until(path, ':');  // Empty in version 2.
    bool applies = controllers.empty();
    for (std::string_view rest = controllers; !rest.empty();)
      applies |= take_until(rest, ',') == controller;
    if (!applies) continue;
    const auto root =
        std::filesystem::path("/sys/fs/cgroup") / (controllers.empty() ? "" : controller);
    for (std::filesystem::path group = path;; group = group.parent_path()) {
      folders.push_back(root / group.relative_path());
      if (!group.has_relative_path()) break;
    }
  }
  return folders;
}

}  // namespace

uint64_t memory() {
  uint64_t limit =
      static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(getpagesize());
  for (const auto& folder : cgroup_folders("memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (uint64_t bytes = 0; std::ifstream(folder / name) >> bytes) limit = std::min(limit, bytes);
    }
  }
  return limit;
}

size_t cores() {
  cpu_set_t allowed;
  int64_t count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  for (const auto& folder : cgroup_folders("cpu")) {
    // Without a quota, version 2 says "max" and version 1 says -1.
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) count = std::min(count, (quota + period - 1) / period);
  }
  return static_cast<size_t>(count);
}

size_t raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

void tune_allocator() {
  // With an arena for each thread, a cache could hold its whole budget in every one of them.
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 8 * kMiB);
  mallopt(M_TOP_PAD, kMiB);
}

}  // namespace bloomgauge::machine
