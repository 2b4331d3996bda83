#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "base/file.h"
#include "base/mutex.h"
#include "catalog/snapshot.h"
#include "storage/mapped_tail.h"
#include "storage/open_files.h"

namespace bloomgauge {

/// A data file being written under another name. It is removed unless it is renamed.
class Draft {
 public:
  Draft(std::string path, const FreeSpace& free_space);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  /// Writes `holder` whole, asking `goes_on` after each piece. Its changes then follow for as
  /// long as the result lives, which is null if it was told to stop.
  std::unique_ptr<Snapshot> write(Holder& holder, const std::function<bool()>& goes_on);
  void write(std::string_view record);
  /// Starts the disk on what has been written, at a pace that leaves time for requests.
  void write_back_gently();
  /// Makes all that was written so far durable, and says so in the header.
  void sync();
  /// Returns the runs that it lists, which from now on are kept for it.
  exact::RunFiles rename_to(const std::string& path);

  uint64_t size() const { return size_; }

 private:
  std::string path_;
  File file_;
  std::atomic<uint64_t> size_;
  uint64_t written_back_ = 0;
  exact::RunFiles runs_;
  // A piece's offset is reserved under the holder's lock, and it is written once that is released.
  std::string_view piece_;
  uint64_t piece_offset_ = 0;
};

/// What all the data files of a directory share.
struct DataFileContext {
  std::string directory;
  bool sync_each_write;
  OpenFiles open_files;
  FreeSpace free_space;
  std::atomic<bool> is_closing{false};
  std::atomic<uint64_t> journal_failures{0};
  std::atomic<uint64_t> sync_failures{0};
};

/// One filter's or cache's file: a snapshot, then the journal of all that changed since.
class DataFile final : public Journal {
 public:
  DataFile(std::string path, uint64_t size, uint64_t snapshot_size, exact::RunFiles runs,
           DataFileContext& context);

  void append(std::string_view record) override;
  bool syncs_each_write() const override { return context_.sync_each_write; }
  uint64_t position() const override { return records_; }
  /// Callers that arrive during one sync share the next.
  void sync_to(uint64_t position) override;
  /// Once the directory is closing, cuts off the zeros of a busy file, and has the next `sync_to`
  /// say in the header that the file is whole. A live file never shrinks, since that upsets a
  /// backup.
  void seal();
  bool needs_sync() const { return synced_records_ != records_ || append_failed_; }
  /// Syncs every record. After a failed append it also tries an empty one, so that an idle file
  /// does not stay failing. Returns whether both worked; a failure is logged and counted.
  bool sync_and_probe();
  /// Starts the disk on what `sync_to` will wait for, so that many files' syncs overlap.
  void begin_sync();

  /// Replaces the file with a fresh snapshot, which trims the journal. Gives up if `stop` is set.
  void compact(Holder& holder, const std::atomic<bool>& stop);
  /// Runs `unlink`, which takes the file's name away, and then writes no more.
  void close(const std::function<void()>& unlink);

  /// Lets its runs go, once its closing is durable.
  void release_runs() EXCLUDES(runs_mutex_);
  /// Whether it lists runs, and a fresh snapshot would free enough disk. It is asked each second.
  bool wastes_disk() EXCLUDES(runs_mutex_);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  uint64_t journal_size() const { return size_ - std::min<uint64_t>(size_, snapshot_size_); }
  /// After a failed sync the system may have dropped data, so only `compact` makes it sound.
  bool is_unsound() const { return unsound_; }
  bool is_closed() const { return closed_; }
  bool is_failing() const { return unsound_ || append_failed_; }

 private:
  void require_sound() const;
  exact::RunFiles exchange_runs(exact::RunFiles runs) EXCLUDES(runs_mutex_);
  void note_failed_sync(const Error& error);
  void trim() REQUIRES(mutex_);
  std::shared_ptr<File> open() REQUIRES(mutex_);
  std::shared_ptr<File> let_go() REQUIRES(mutex_);

  const std::string path_;
  DataFileContext& context_;

  /// Held through each append. The atomics below it change under it, and are read without it.
  Mutex mutex_;
  std::weak_ptr<File> file_ GUARDED_BY(mutex_);
  MappedTail tail_ GUARDED_BY(mutex_);
  std::atomic<bool> closed_{false};
  std::atomic<uint64_t> size_;
  std::atomic<uint64_t> snapshot_size_;
  std::atomic<uint64_t> records_{1};  // The contents found at the start count as one.
  std::atomic<bool> append_failed_{false};

  Mutex runs_mutex_;
  exact::RunFiles runs_ GUARDED_BY(runs_mutex_);
  uint64_t size_when_asked_ GUARDED_BY(runs_mutex_) = 0;

  /// Held through each sync, so that appends go on meanwhile. Take it before any other lock.
  Mutex sync_mutex_;
  std::atomic<uint64_t> synced_records_{0};
  std::atomic<uint64_t> written_back_;
  std::atomic<bool> header_is_live_{false};
  std::atomic<bool> unsound_{false};
};

}  // namespace bloomgauge
