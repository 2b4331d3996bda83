#pragma once

#include <map>
#include <optional>
#include <semaphore>

#include "base/periodic.h"
#include "base/workers.h"
#include "catalog/catalog.h"
#include "exact/spill.h"
#include "storage/data_file.h"

namespace bloomgauge {

struct StorageStatus {
  uint64_t data_bytes = 0;
  uint64_t journal_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t failing_files = 0;
  uint64_t snapshots = 0;
  Millis last_snapshot = 0;
  uint64_t journal_failures = 0;
  uint64_t sync_failures = 0;
  uint64_t snapshot_failures = 0;
};

/// The name and type that a data file's path gives, or nothing for any other file.
std::optional<std::pair<std::string, Type>> parse_data_file_name(const std::string& path);

/// A directory with one file for each filter and cache. In the background it syncs their journals
/// each second, and compacts those that have outgrown their data. Each file has its own lane of
/// workers for both, so one that stalls does not hold up the others.
class DataDirectory final : public Archive {
 public:
  struct Options {
    std::string path;
    bool sync_each_write = false;
    size_t most_open_files = 64;
  };

  /// Creates it if need be. Throws if another process is using it.
  DataDirectory(const Options& options, const Clock& clock, Budget& memory);
  /// Syncs what is left.
  ~DataDirectory() override;

  const std::string& path() const { return context_.directory; }

  /// Where its exact filters keep their runs. Give it to the catalog.
  exact::Spill& spill() { return spill_; }

  /// What to call when the disk is full, before a write is refused. Set it before `load`.
  void when_full(FreeSpace free_space) { context_.free_space = std::move(free_space); }

  /// Restores every file to `catalog`. One that cannot be read stays as it is, and is listed as
  /// unavailable.
  void load(Catalog& catalog);

  std::shared_ptr<Journal> store(Holder& contents, const std::shared_ptr<Holder>& owner) override;
  void store(const Holder& holder, const Bookmark& bookmark) override;
  void erase(const Holder& holder) override;

  /// Syncs every file for a stop, and returns whether all are on disk. It marks them as whole, so
  /// that any later truncation is noticed.
  bool close();
  /// Compacts every file, whether or not it has outgrown its data, and waits for that.
  void compact_all();

  StorageStatus status() const;

 private:
  struct Stored {
    std::weak_ptr<Holder> holder;  ///< Empty for a bookmark, which has no journal.
    std::shared_ptr<DataFile> file;
  };

  std::string path_of(const std::string& name, Type type) const;
  std::shared_ptr<Journal> replace_file(const Holder& holder, const std::shared_ptr<Holder>& owner,
                                        const std::function<void(Draft&)>& write);
  bool load_one(const std::string& path, const std::string& name, Type type, Catalog& catalog);
  std::shared_ptr<Journal> track(const std::string& name, Type type,
                                 const std::shared_ptr<Holder>& holder, uint64_t size,
                                 uint64_t snapshot_size, exact::RunFiles runs);
  void vacate(const Holder& holder, const std::function<void()>& take_name);
  std::vector<Stored> list() const EXCLUDES(mutex_);
  void start_syncs();
  void start_compactions();
  void compact(const Stored& stored);

  const Clock& clock_;
  DataFileContext context_;
  Descriptor lock_;
  exact::Spill spill_;
  /// Each call that stores or erases opens a few descriptors, so only this many run at once.
  std::counting_semaphore<> disk_turns_{4};

  mutable Mutex mutex_;
  std::map<std::string, Stored, std::less<>> stored_ GUARDED_BY(mutex_);

  /// After a failure, no compaction starts before this time.
  std::atomic<Millis> next_compaction_{0};
  std::atomic<uint64_t> snapshots_{0};
  std::atomic<uint64_t> snapshot_failures_{0};
  std::atomic<Millis> last_snapshot_{0};

  std::atomic<bool> stopping_{false};
  Workers sync_workers_{4, 1};
  /// Two are enough to get past a stalled file, and each needs disk space for its draft.
  Workers compaction_workers_{2, 1};
  std::optional<Periodic> syncer_;
  std::optional<Periodic> compactor_;
};

}  // namespace bloomgauge
