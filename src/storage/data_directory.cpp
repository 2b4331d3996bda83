#include "storage/data_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/finally.h"
#include "base/log.h"
#include "base/units.h"
#include "storage/format.h"
#include "storage/loader.h"

namespace bloomgauge {
namespace {

namespace fs = std::filesystem;

/// Waiting for twice the data keeps the snapshots' writes below the journal's own, and start-up
/// short.
bool needs_compaction(DataFile& file, const Holder& holder) {
  return file.is_unsound() || file.wastes_disk() ||
         file.size() > 2 * holder.memory_bytes() + 256 * kKiB;
}

}  // namespace

std::optional<std::pair<std::string, Type>> parse_data_file_name(const std::string& path) {
  for (const Type type : {Type::Filter, Type::Cache}) {
    if (fs::path(path).extension() == fmt::format(".{}", name_of(type))) {
      const std::string name = fs::path(path).stem();
      if (is_valid_name(name)) return std::pair(name, type);
    }
  }
  return std::nullopt;
}

DataDirectory::DataDirectory(const Options& options, const Clock& clock, Budget& memory)
    : clock_(clock),
      context_{fs::weakly_canonical(fs::absolute(options.path)), options.sync_each_write,
               OpenFiles(options.most_open_files)},
      spill_(memory, {.directory = path() + "/runs", .free_space = [this] {
                        return context_.free_space && context_.free_space();
                      }}) {
  const std::string lock_path = path() + "/lock";
  std::error_code error;
  const bool is_new = !fs::exists(lock_path, error);
  if (fs::create_directories(path(), error)) fs::permissions(path(), fs::perms::owner_all, error);
  if (!error) lock_ = Descriptor(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock_) {
    throw Error(Fault::Invalid,
                "cannot use {} as the data directory: {}; give another --data-dir, or --in-memory",
                path(), error ? error.message() : system_error_text());
  }
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    throw Error(Fault::Conflict,
                "the data directory {} is in use by another bloomgauge; stop that one, or give "
                "another --data-dir",
                path());
  }
  log::info("data_directory", {{"path", path()}, {"new", is_new}});
  syncer_.emplace(kSecond, [this] { start_syncs(); });
  compactor_.emplace(kSecond, [this] { start_compactions(); });
}

DataDirectory::~DataDirectory() {
  stopping_ = true;
  compactor_.reset();
  compaction_workers_.wait_until_idle();
  close();
}

std::string DataDirectory::path_of(const std::string& name, Type type) const {
  return fmt::format("{}/{}.{}", path(), name, name_of(type));
}

void DataDirectory::load(Catalog& catalog) {
  const std::vector<fs::path> paths{fs::directory_iterator(path()), fs::directory_iterator()};
  for (const fs::path& file : paths) {
    if (file.extension() == ".tmp") unlink(file.c_str());
  }
  std::error_code no_runs;
  const std::vector<fs::path> runs{fs::directory_iterator(path() + "/runs", no_runs),
                                   fs::directory_iterator()};
  std::set<std::string> loaded;
  std::set<std::string> set_aside;
  bool all_loaded = true;
  for (const fs::path& file : paths) {
    if (file.extension() == ".damaged") set_aside.insert(file.stem().stem().stem());
    const auto named = parse_data_file_name(file);
    if (!named) continue;
    if (load_one(file, named->first, named->second, catalog)) {
      loaded.insert(named->first);
    } else {
      all_loaded = false;
    }
  }
  // A crash leaves runs that no data file lists. Their keys are in the journal, or in other runs.
  // A file that could not be read may need some, even under another name if it was renamed.
  for (const fs::path& run : runs) {
    const std::string filter = exact::Spill::filter_of(run);
    if (filter.empty() || set_aside.contains(filter) || spill_.was_listed(run)) continue;
    if (all_loaded || loaded.contains(filter)) unlink(run.c_str());
  }
}

/// Returns whether the file could be read.
bool DataDirectory::load_one(const std::string& path, const std::string& name, Type type,
                             Catalog& catalog) {
  try {
    const Budget& memory = catalog.environment().memory;
    Budget unlimited(std::numeric_limits<uint64_t>::max());
    const auto make = [&](const Settings& settings) {
      expect_stored(settings.type == type, "another type than its name says");
      // Replay may overdraw the budget, because the journal can pass through a larger size from
      // a time when the other filters were smaller.
      return std::make_shared<Holder>(name, settings, catalog.environment(),
                                      MemoryAccount::BuildingTerms{.overdraft = memory.limit()});
    };
    Loader loader(Loader::Source::DataFile, make, unlimited);
    const std::shared_ptr<Holder> holder = load_file(path, loader);
    // Being a little over the budget is normal, since shadows and counters grow in steps.
    if (memory.used() > memory.limit() + memory.limit() / 16) {
      throw Error(Fault::NoRoom, "with it the filters take {}, and --max-memory is {}",
                  format_size(memory.used()), format_size(memory.limit()));
    }
    if (loader.torn_bytes() != 0)
      log::warning("torn_journal_tail_dropped", {{"filter", name}, {"bytes", loader.torn_bytes()}});
    if (loader.has_tail()) File(path, O_WRONLY).truncate(loader.good_bytes());
    if (loader.uncopied_bytes() != 0) {
      log::warning("live_copy_loaded",
                   {{"filter", name}, {"later_bytes", loader.uncopied_bytes()}});
      // The header claims more than the copy has. Left so, a crash during the next appends would
      // look like damage.
      const File file(path, O_WRONLY);
      file.write_at(0, format::header(loader.snapshot_bytes()));
      file.sync();
    }
    if (const auto& bookmark = loader.bookmark()) {
      expect_stored(bookmark->settings.type == type, "another type than its name says");
      track(name, type, nullptr, loader.good_bytes(), loader.good_bytes(), {});
      catalog.restore(name, *bookmark);
      return true;
    }
    catalog.restore(holder, track(name, type, holder, loader.good_bytes(), loader.snapshot_bytes(),
                                  spill_.take_listed(name)));
    return true;
  } catch (const Error& error) {
    log::error("load_failed", {{"filter", name}, {"path", path}, {"reason", error.what()}});
    const std::string reason = fmt::format(
        "{} {} could not be loaded from {}, which is kept: {}; {}{}import a backup, or start "
        "afresh with PUT and ?reset=true",
        name_of(type), name, path, error.what(),
        error.fault() == Fault::Invalid ? "" : "fix that and restart, ",
        type == Type::Filter ? "stream its keys from their source to POST .../rebuild, " : "");
    catalog.restore(std::make_shared<Holder>(name, type, reason, catalog.environment()));
    return false;
  }
}

std::shared_ptr<Journal> DataDirectory::track(const std::string& name, Type type,
                                              const std::shared_ptr<Holder>& holder, uint64_t size,
                                              uint64_t snapshot_size, exact::RunFiles runs) {
  const auto file = std::make_shared<DataFile>(path_of(name, type), size, snapshot_size,
                                               std::move(runs), context_);
  const MutexLock lock(mutex_);
  stored_[name] = {holder, file};
  return file;
}

/// Ends the use of the file at a holder's path, and calls `take_name` to remove or replace it.
void DataDirectory::vacate(const Holder& holder, const std::function<void()>& take_name) {
  MutexLock lock(mutex_);
  const auto found = stored_.find(holder.name());
  const std::shared_ptr<DataFile> file = found != stored_.end() ? found->second.file : nullptr;
  lock.unlock();
  const std::string path = path_of(holder.name(), holder.type());
  if (file) {
    file->close(take_name);
  } else {
    // A file that was never loaded may be all that is left of someone's data.
    if (fs::exists(path)) {
      const std::string kept = fmt::format("{}.{}.damaged", path, SystemClock().now());
      rename_file(path, kept);
      log::warning("unreadable_file_kept", {{"filter", holder.name()}, {"path", kept}});
    }
    take_name();
  }
  try {
    sync_directory(context_.directory);
    if (file) file->release_runs();
  } catch (const Error& error) {  // The name has changed, and that cannot be taken back.
    ++context_.sync_failures;
    log::error("sync_failed", {{"reason", error.what()}});
  }
}

std::shared_ptr<Journal> DataDirectory::store(Holder& contents,
                                              const std::shared_ptr<Holder>& owner) {
  auto journal = replace_file(contents, owner,
                              [&](Draft& draft) { draft.write(contents, [] { return true; }); });
  ++snapshots_;
  last_snapshot_ = SystemClock().now();
  return journal;
}

void DataDirectory::store(const Holder& holder, const Bookmark& bookmark) {
  Writer record;
  record.put(Op::Define);
  bookmark.settings.write(record);
  record.put(Op::Bookmark);
  record.put_text(bookmark.progress);
  record.put_text(bookmark.tallies);
  record.put(Op::Complete);
  replace_file(holder, nullptr, [&](Draft& draft) { draft.write(record.bytes()); });
}

std::shared_ptr<Journal> DataDirectory::replace_file(const Holder& holder,
                                                     const std::shared_ptr<Holder>& owner,
                                                     const std::function<void(Draft&)>& write) try {
  disk_turns_.acquire();
  const Finally leaving([this] { disk_turns_.release(); });
  const std::string path = path_of(holder.name(), holder.type());
  Draft draft(path + ".tmp", context_.free_space);
  write(draft);
  draft.sync();
  exact::RunFiles runs;
  vacate(holder, [&] { runs = draft.rename_to(path); });
  return track(holder.name(), holder.type(), owner, draft.size(), draft.size(), std::move(runs));
} catch (const Error&) {
  ++snapshot_failures_;
  throw;
}

void DataDirectory::erase(const Holder& holder) {
  disk_turns_.acquire();
  const Finally leaving([this] { disk_turns_.release(); });
  const std::string path = path_of(holder.name(), holder.type());
  vacate(holder, [&] {
    if (unlink(path.c_str()) != 0 && errno != ENOENT) throw_file_error("remove", path);
  });
  const MutexLock lock(mutex_);
  stored_.erase(holder.name());
}

std::vector<DataDirectory::Stored> DataDirectory::list() const {
  const MutexLock lock(mutex_);
  std::vector<Stored> all;
  all.reserve(stored_.size());
  for (const auto& entry : stored_) all.push_back(entry.second);
  return all;
}

void DataDirectory::start_syncs() {
  for (const Stored& stored : list()) {
    const std::shared_ptr<DataFile>& file = stored.file;
    // The second job queues behind the first jobs of other files, so the disk works on all at once.
    if (file->needs_sync() && sync_workers_.offer([file] { file->begin_sync(); }, file->path()))
      sync_workers_.submit([file] { file->sync_and_probe(); }, file->path());
  }
}

bool DataDirectory::close() {
  syncer_.reset();
  context_.is_closing = true;
  std::atomic<size_t> synced{0};
  const std::vector<Stored> all = list();
  for (const Stored& stored : all) {
    DataFile& file = *stored.file;
    sync_workers_.submit(
        [&file] {
          file.seal();
          file.begin_sync();
        },
        file.path());
    sync_workers_.submit([&] { synced += file.sync_and_probe() ? 1 : 0; }, file.path());
  }
  sync_workers_.wait_until_idle();
  return synced == all.size();
}

void DataDirectory::start_compactions() {
  for (const Stored& stored : list()) {
    const std::shared_ptr<Holder> holder = stored.holder.lock();
    if (!holder || !needs_compaction(*stored.file, *holder)) continue;
    compaction_workers_.offer(
        [this, stored] {
          if (clock_.now() >= next_compaction_) compact(stored);
        },
        stored.file->path());
  }
}

void DataDirectory::compact_all() {
  for (const Stored& stored : list())
    compaction_workers_.submit([this, stored] { compact(stored); }, stored.file->path());
  compaction_workers_.wait_until_idle();
}

void DataDirectory::compact(const Stored& stored) {
  const std::shared_ptr<Holder> holder = stored.holder.lock();
  if (stopping_ || !holder || stored.file->is_closed()) return;
  try {
    stored.file->compact(*holder, stopping_);
    ++snapshots_;
    last_snapshot_ = SystemClock().now();
  } catch (const Error& error) {
    // A delete, reset, import or merge has overtaken it, which is not a failure. The file may be
    // the new one, since that is listed just before the holder takes over its new contents.
    if (stored.file->is_closed() || error.fault() == Fault::Conflict) return;
    ++snapshot_failures_;
    next_compaction_ = clock_.now() + 5 * kSecond;
    log::error("snapshot_failed", {{"filter", holder->name()}, {"reason", error.what()}});
  }
}

StorageStatus DataDirectory::status() const {
  StorageStatus status{.free_bytes = spill_.free_disk_bytes(),
                       .snapshots = snapshots_,
                       .last_snapshot = last_snapshot_,
                       .journal_failures = context_.journal_failures,
                       .sync_failures = context_.sync_failures,
                       .snapshot_failures = snapshot_failures_};
  for (const Stored& stored : list()) {
    status.data_bytes += stored.file->size();
    status.journal_bytes += stored.file->journal_size();
    status.failing_files += stored.file->is_failing() ? 1 : 0;
  }
  return status;
}

}  // namespace bloomgauge
