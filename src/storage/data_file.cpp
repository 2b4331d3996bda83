#include "storage/data_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "base/log.h"
#include "base/units.h"
#include "storage/format.h"

namespace bloomgauge {
namespace {

constexpr uint64_t kWriteBackStep = 2 * kMiB;
constexpr std::chrono::milliseconds kRest{1};

/// Frees the cached pages of a file that has lost its name. Closing it would do so all at once.
void evict_in_steps(const File& file, const std::atomic<bool>& stop) {
  constexpr uint64_t kStep = 8 * kMiB;
  for (uint64_t at = 0; at + kStep < file.size() && !stop; at += kStep) {
    file.evict(at, kStep);
    std::this_thread::sleep_for(kRest);
  }
}

/// Starts the disk on a range, in steps with rests between, because the kernel does that work on a
/// core that requests need. Returns how far it got, which is less than a step from `end`.
uint64_t write_back(const File& file, uint64_t at, uint64_t end) {
  for (; at + kWriteBackStep <= end; at += kWriteBackStep) {
    file.write_back(at, kWriteBackStep);
    std::this_thread::sleep_for(kRest);
  }
  return at;
}

uint64_t framed_size(std::string_view record) { return format::kFrameBytes + record.size(); }

void write_record(const File& file, uint64_t offset, std::string_view record) {
  // A short record goes in one system call with its frame, and a long one is not worth copying.
  std::array<char, format::kFirstWriteBytes> start;
  const std::string_view first = record.substr(0, start.size() - format::kFrameBytes);
  format::Frame(record, offset).copy_with(first, start.data());
  file.write_at(offset, {start.data(), framed_size(first)});
  file.write_at(offset + framed_size(first), record.substr(first.size()));
}

}  // namespace

Draft::Draft(std::string path, const FreeSpace& free_space)
    : path_(std::move(path)),
      file_(path_, O_WRONLY | O_CREAT | O_TRUNC, free_space),
      size_(format::kHeaderBytes) {}

Draft::~Draft() {
  if (!path_.empty()) unlink(path_.c_str());
}

void Draft::write(std::string_view record) {
  write_record(file_, size_, record);
  // The size grows after the write, because a concurrent `sync` puts the size in the header.
  size_ += framed_size(record);
}

std::unique_ptr<Snapshot> Draft::write(Holder& holder, const std::function<bool()>& goes_on) {
  const auto write_now = [this](std::string_view record) { write(record); };
  const auto write_later = [this](std::string_view record) {
    piece_ = record;
    piece_offset_ = size_.fetch_add(framed_size(record));
  };
  auto snapshot = std::make_unique<Snapshot>(holder, write_now, write_later);
  for (bool more = true;; more = snapshot->step()) {
    if (!piece_.empty()) write_record(file_, piece_offset_, std::exchange(piece_, {}));
    if (!more) break;
    if (!goes_on()) return nullptr;
  }
  for (const exact::Attachment& run : snapshot->attachments()) {
    run.make_durable();
    runs_.push_back(run.file);
  }
  return snapshot;
}

void Draft::write_back_gently() { written_back_ = write_back(file_, written_back_, size_); }

void Draft::sync() {
  file_.write_at(0, format::header(size_));
  file_.sync();
}

exact::RunFiles Draft::rename_to(const std::string& path) {
  rename_file(path_, path);
  path_.clear();
  for (const auto& run : runs_) run->list();
  return std::move(runs_);
}

DataFile::DataFile(std::string path, uint64_t size, uint64_t snapshot_size, exact::RunFiles runs,
                   DataFileContext& context)
    : path_(std::move(path)),
      context_(context),
      size_(size),
      snapshot_size_(snapshot_size),
      runs_(std::move(runs)),
      written_back_(size) {
  // A journal found at start-up may not have reached the disk before a crash, so it needs a sync.
  if (size == snapshot_size) synced_records_ = 1;
}

void DataFile::require_sound() const {
  if (unsound_) throw Error(Fault::Unavailable, "an earlier sync of {} failed", path_);
}

std::shared_ptr<File> DataFile::open() {
  std::shared_ptr<File> file = file_.lock();
  if (!file) {
    file_ = file = std::make_shared<File>(path_, O_RDWR, context_.free_space);
    context_.open_files.keep(file);
  }
  return file;
}

/// Returns the file that is about to lose its name. Closing it frees its blocks, which is slow,
/// so the caller holds on to it until no lock is held.
std::shared_ptr<File> DataFile::let_go() {
  std::shared_ptr<File> file = file_.lock();
  if (file) context_.open_files.release(file);
  file_.reset();
  tail_.close();
  return file ? file : std::make_shared<File>(path_, O_RDONLY | O_CREAT);
}

/// Cuts off all after the last record. If that fails, the rest is a torn tail, which later records
/// overwrite.
void DataFile::trim() {
  tail_.close();
  std::ignore = truncate(path_.c_str(), static_cast<off_t>(size_));
}

void DataFile::append(std::string_view record) {
  const MutexLock lock(mutex_);
  if (closed_) return;
  try {
    require_sound();
    const std::shared_ptr<File> file = open();
    if (!tail_.take(*file, size_, record)) write_record(*file, size_, record);
    size_ += framed_size(record);
    ++records_;
  } catch (const Error& error) {
    ++context_.journal_failures;
    trim();
    if (!append_failed_.exchange(true)) log::error("journal_failing", {{"reason", error.what()}});
    throw Error(error.fault(),
                "{}; nothing was changed, and writes resume once the disk takes them",
                error.what());
  }
  if (append_failed_) {
    append_failed_ = false;
    log::info("journal_recovered", {{"path", path_}});
  }
}

void DataFile::seal() {
  const MutexLock sync_lock(sync_mutex_);
  if (header_is_live_) ++records_;
  const MutexLock lock(mutex_);
  if (tail_.is_open()) trim();
}

bool DataFile::sync_and_probe() try {
  sync_to(records_);
  if (append_failed_ && !unsound_) append("");
  return true;
} catch (const Error&) {
  return false;
}

void DataFile::begin_sync() try {
  if (synced_records_ == records_) return;
  MutexLock lock(mutex_);
  tail_.rest();
  const std::shared_ptr<File> file = file_.lock();
  lock.unlock();
  if (!file) return;
  // With `--fsync always` there is little to start, and a failure must reach the waiting request.
  if (!context_.sync_each_write) write_back(*file, written_back_, size_);
  file->begin_sync();
} catch (const Error& error) {
  note_failed_sync(error);
}

void DataFile::note_failed_sync(const Error& error) {
  if (unsound_.exchange(true)) return;
  ++context_.sync_failures;
  log::error("sync_failed", {{"reason", error.what()}});
}

void DataFile::sync_to(uint64_t position) try {
  if (synced_records_ >= position) return;
  const MutexLock sync_lock(sync_mutex_);
  if (synced_records_ >= position) return;
  MutexLock lock(mutex_);
  if (closed_) return;
  require_sound();
  const std::shared_ptr<File> file = open();
  const uint64_t size = size_;
  const uint64_t records = records_;
  lock.unlock();
  file->sync();
  // The header is written after the sync, so that it never claims more than the disk holds.
  header_is_live_ = !context_.is_closing;
  file->write_at(0, format::header(size, header_is_live_));
  synced_records_ = records;
  written_back_ = size;
} catch (const Error& error) {
  note_failed_sync(error);
  throw Error(Fault::Unavailable, "{}; the change is applied, but may not survive a restart",
              error.what());
}

void DataFile::compact(Holder& holder, const std::atomic<bool>& stop) {
  std::shared_ptr<File> old_file;
  exact::RunFiles old_runs;
  Draft draft(path_ + ".compacting.tmp", context_.free_space);
  const std::unique_ptr<Snapshot> snapshot = draft.write(holder, [&] {
    draft.write_back_gently();
    return !stop;
  });
  if (!snapshot) return;
  const uint64_t snapshot_size = draft.size();
  draft.sync();
  // Syncs of the old file stop here, so this one makes the draft at least as durable as that file.
  MutexLock sync_lock(sync_mutex_);
  draft.sync();
  snapshot->finish([&] {
    const MutexLock lock(mutex_);
    if (closed_) throw Error(Fault::Conflict, "{} was replaced during its compaction", path_);
    old_file = let_go();
    old_runs = exchange_runs(draft.rename_to(path_));
    size_ = written_back_ = draft.size();
    snapshot_size_ = snapshot_size;
    ++records_;
    unsound_ = false;
  });
  try {
    sync_directory(context_.directory);
  } catch (const Error&) {
    unsound_ = true;
    throw;
  }
  sync_lock.unlock();
  for (const auto& run : old_runs) run->unlist();
  evict_in_steps(*old_file, stop);
}

exact::RunFiles DataFile::exchange_runs(exact::RunFiles runs) {
  const MutexLock lock(runs_mutex_);
  return std::exchange(runs_, std::move(runs));
}

void DataFile::release_runs() {
  for (const auto& run : exchange_runs({})) run->unlist();
}

bool DataFile::wastes_disk() {
  const MutexLock lock(runs_mutex_);
  if (runs_.empty()) return false;
  uint64_t needed = 0;
  uint64_t wasted = journal_size();
  // A run that only this file still holds has been merged into another, or dropped.
  for (const auto& run : runs_) (run.use_count() == 1 ? wasted : needed) += run->size();
  const bool is_idle = std::exchange(size_when_asked_, size_) == size_;
  return wasted > 256 * kMiB || (is_idle && wasted > 64 * kKiB + needed / 32);
}

void DataFile::close(const std::function<void()>& unlink) {
  std::shared_ptr<File> old_file;
  const MutexLock lock(mutex_);
  old_file = let_go();
  unlink();
  closed_ = true;
}

}  // namespace bloomgauge
