#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/budget.h"
#include "base/file.h"
#include "base/mutex.h"
#include "base/workers.h"
#include "exact/run_file.h"

namespace bloomgauge::exact {

/// Where exact filters put the keys that they do not keep in memory, and what they share for that.
/// It must outlive them. Thread-safe.
class Spill {
 public:
  struct Options {
    /// Where new runs go. It is made when it is first needed. If empty, they stay in memory.
    std::string directory;
    /// Where the runs that data files list are, if that is another place.
    std::string listed_directory;
    FreeSpace free_space;
  };

  /// Merges are charged to `memory` while they last. Tables of recent keys take a quarter of it at
  /// most, and never more than 64 MiB.
  Spill(Budget& memory, Options options);

  bool has_disk() const { return !options_.directory.empty(); }
  uint64_t free_disk_bytes() const;
  /// Roughly how many more keys the memory and the disk have room for.
  uint64_t room_for_keys() const;
  Budget& memory() const { return memory_; }
  Budget& recent_keys() { return recent_keys_; }
  Workers& workers() { return workers_; }

  /// Names a new run of that filter.
  std::shared_ptr<RunFile> name_run(const std::string& filter) const;
  File create(const RunFile& run) const;
  /// Names a run that the filter's data file lists.
  std::shared_ptr<RunFile> listed_run(const std::string& filter, uint64_t id) EXCLUDES(mutex_);
  /// Hands over what `listed_run` gave for that filter.
  RunFiles take_listed(const std::string& filter) EXCLUDES(mutex_);
  /// Whether `listed_run` has named the run at this path.
  bool was_listed(const std::string& path) EXCLUDES(mutex_);
  /// The filter that a run's path is for, or empty if it is not a run's.
  static std::string filter_of(const std::string& path);

 private:
  Budget& memory_;
  const Options options_;
  Budget recent_keys_;
  /// Each status needs the free space, so `room_for_keys` measures it only once a second.
  mutable std::atomic<uint64_t> free_disk_bytes_{0};
  mutable std::atomic<int64_t> measured_in_second_{-1};
  Mutex mutex_;
  std::map<std::string, RunFiles> listed_ GUARDED_BY(mutex_);
  std::set<std::string> listed_paths_ GUARDED_BY(mutex_);
  Workers workers_;
};

}  // namespace bloomgauge::exact
