#include "exact/spill.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "base/hash.h"
#include "base/units.h"

namespace bloomgauge::exact {
namespace {

namespace fs = std::filesystem;

constexpr size_t kJobsAtOnce = 4;

std::string path_in(const std::string& directory, const std::string& filter, uint64_t id) {
  return directory.empty() ? "" : fmt::format("{}/{}.{:016x}.run", directory, filter, id);
}

}  // namespace

Spill::Spill(Budget& memory, Options options)
    : memory_(memory),
      options_(std::move(options)),
      recent_keys_(std::min(64 * kMiB, memory.limit() / 4)),
      workers_(Workers::kUnlimited, kJobsAtOnce) {}

uint64_t Spill::free_disk_bytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(fs::path(options_.directory).parent_path(), error);
  return error ? 0 : space.available;
}

uint64_t Spill::room_for_keys() const {
  constexpr uint64_t kMemoryPerKey = 2;
  constexpr uint64_t kRunBytesPerKey = 19;
  if (!has_disk()) return memory_.obtainable() / kRunBytesPerKey;
  const int64_t second =
      std::chrono::steady_clock::now().time_since_epoch() / std::chrono::seconds(1);
  if (measured_in_second_ != second) {
    free_disk_bytes_ = free_disk_bytes();
    measured_in_second_ = second;
  }
  return std::min(memory_.obtainable() / kMemoryPerKey, free_disk_bytes_ / kRunBytesPerKey);
}

std::shared_ptr<RunFile> Spill::name_run(const std::string& filter) const {
  const uint64_t id = random_word();
  return std::make_shared<RunFile>(id, path_in(options_.directory, filter, id));
}

File Spill::create(const RunFile& run) const {
  if (mkdir(options_.directory.c_str(), 0700) == 0)
    sync_directory(fs::path(options_.directory).parent_path());
  return {run.path(), O_RDWR | O_CREAT | O_TRUNC, options_.free_space};
}

std::shared_ptr<RunFile> Spill::listed_run(const std::string& filter, uint64_t id) {
  const std::string& directory =
      options_.listed_directory.empty() ? options_.directory : options_.listed_directory;
  expect_stored(!directory.empty(), "a list of runs, and there is no directory to find them in");
  auto run = std::make_shared<RunFile>(id, path_in(directory, filter, id));
  run->list();
  const MutexLock lock(mutex_);
  listed_[filter].push_back(run);
  listed_paths_.insert(run->path());
  return run;
}

RunFiles Spill::take_listed(const std::string& filter) {
  const MutexLock lock(mutex_);
  auto listed = listed_.extract(filter);
  return listed ? std::move(listed.mapped()) : RunFiles();
}

bool Spill::was_listed(const std::string& path) {
  const MutexLock lock(mutex_);
  return listed_paths_.contains(path);
}

std::string Spill::filter_of(const std::string& path) {
  return fs::path(path).extension() == ".run" ? fs::path(path).stem().stem().string() : "";
}

}  // namespace bloomgauge::exact
