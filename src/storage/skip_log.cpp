#include "storage/skip_log.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/log.h"
#include "base/text.h"
#include "base/timeline.h"
#include "base/units.h"
#include "structure/settings.h"

namespace bloomgauge {
namespace {

std::string prefix_in(const std::string& directory, std::string_view name) {
  if (directory.empty()) return "";
  mkdir(directory.c_str(), 0700);
  return fmt::format("{}/{}", directory, name);
}

/// Whether a file is named PART-NUMBER, with no filter after that.
bool is_version_1_segment(std::string_view name) {
  const std::string_view part = take_until(name, '-');
  return (part == "plain" || part == "context") && parse_number<uint64_t>(name);
}

}  // namespace

/// Gathers one round's entries for one ring into a chunk for each filter, and appends those.
class SkipLog::Sorter {
 public:
  /// If a killed process may have stored part of the round, that part is left out.
  Sorter(RecordRing& ring, uint64_t round, bool may_be_repeated)
      : ring_(ring),
        round_(round),
        may_be_repeated_(may_be_repeated),
        chunk_size_(ring.best_record_size()) {}

  void add(const NamedSkips& skips, uint32_t record) {
    const auto [found, is_new] = piles_.try_emplace(skips.filter);
    Pile& pile = found->second;
    if (is_new && may_be_repeated_) pile.first_record = records_stored(skips.filter);
    if (record < pile.first_record) return;
    if (pile.seed != skips.seed) append(skips.filter, pile);
    pile.seed = skips.seed;
    pile.chunk.add(skips.entry, {round_, record});
    if (pile.chunk.bytes().size() >= chunk_size_) append(skips.filter, pile);
  }

  void forget(std::string_view filter) {
    piles_.erase(filter);
    ring_.forget(filter);
  }

  void finish() {
    for (auto& [filter, pile] : piles_) append(filter, pile);
    ring_.refresh_status();
  }

  uint64_t dropped() const { return dropped_; }
  const std::string& failure() const { return failure_; }

 private:
  struct Pile {
    SkipChunk chunk;
    std::optional<uint64_t> seed;
    uint32_t first_record = 0;
    bool has_failed = false;
  };

  uint32_t records_stored(std::string_view filter) const try {
    std::vector<RecordRing::Segment> segments = ring_.segments_of(filter);
    std::string bytes;
    std::vector<std::string_view> chunks;
    for (; chunks.empty() && !segments.empty(); segments.pop_back()) {
      ring_.read(filter, segments.back(), 0, segments.back().size, bytes);
      chunks = RecordRing::split(bytes, 0).intact;
    }
    for (; !chunks.empty(); chunks.pop_back()) {
      const SkipChunk::Mark mark = SkipChunk::mark_of(chunks.back());
      if (mark.round == round_) return mark.record + 1;
    }
    return 0;
  } catch (const Error&) {
    return 0;  // A skip that is listed twice does less harm than one that is missing.
  }

  void append(std::string_view filter, Pile& pile) {
    if (pile.chunk.skips() == 0) return;
    try {
      // After a gap, `records_stored` would take the missing chunk for stored.
      if (!pile.has_failed)
        ring_.append(filter, pile.chunk.first_time(), pile.seed, pile.chunk.bytes());
    } catch (const Error& error) {
      pile.has_failed = true;
      failure_ = error.what();
    }
    if (pile.has_failed) dropped_ += pile.chunk.skips();
    pile.chunk.clear();
  }

  RecordRing& ring_;
  const uint64_t round_;
  const bool may_be_repeated_;
  const uint64_t chunk_size_;
  std::map<std::string_view, Pile> piles_;
  uint64_t dropped_ = 0;
  std::string failure_;
};

SkipLog::SkipLog(const std::string& directory, uint64_t limit, const Timeline* timeline)
    : directory_(directory),
      timeline_(timeline),
      plain_(prefix_in(directory, "plain"), limit - limit / 4),
      with_context_(prefix_in(directory, "context"), limit / 4) {
  const MutexLock lock(writing_);
  const std::string queue_prefix = prefix_in(directory, "queue");
  if (!directory.empty()) {
    for (const auto& entry : std::filesystem::directory_iterator(directory_)) {
      const std::string name = entry.path().filename();
      if (is_version_1_segment(name)) unmigrated_[name] = entry.file_size();
    }
    if (!unmigrated_.empty()) log::info("migrating_skip_log", {{"files", unmigrated_.size()}});
    fit_to_disk();
    migrate_version_1();
    RecordQueue::recover(queue_prefix, [this](uint64_t round, auto records) REQUIRES(writing_) {
      store(round, records, Origin::RecoveredQueue);
    });
    indexer_.emplace(kSecond, [this] { index(); });
  }
  queue_.emplace(queue_prefix, std::clamp(room().value_or(kGiB) / 32, 64 * kKiB, 16 * kMiB));
  writer_.emplace(kSecond, [this] { flush(); });
}

SkipLog::~SkipLog() {
  is_stopping_ = true;
  writer_.reset();
  indexer_.reset();
  close();
}

/// Sorts each old segment into the filters' own, as a round that is numbered by the file's name.
/// So it needs little spare disk, and goes on where it was if the disk fails or the process is
/// killed.
void SkipLog::migrate_version_1() {
  while (!unmigrated_.empty()) {
    const std::string& name = unmigrated_.begin()->first;
    const std::string path = fmt::format("{}/{}", directory_, name);
    // Someone may have removed it to make room.
    const bool is_gone = access(path.c_str(), F_OK) != 0 && errno == ENOENT;
    const std::string bytes = is_gone ? "" : read_file(path);
    const format::Records records = format::split_records(bytes);
    if (!store(checksum(name), records.intact, Origin::Version1)) return;
    if (records.is_damaged) log::warning("skip_log_damaged", {{"file", path}});
    unlink(path.c_str());
    unmigrated_.erase(unmigrated_.begin());
  }
}

/// Returns whether the disk took all that it was given.
bool SkipLog::store(uint64_t round, std::span<const std::string_view> records, Origin origin) {
  if (records.empty()) return true;
  const bool is_old = origin == Origin::Version1;
  Sorter plain(plain_, round, origin != Origin::Queue);
  Sorter with_context(with_context_, round, origin != Origin::Queue);
  for (uint32_t i = 0; i < records.size(); ++i) {
    NamedSkips skips;
    try {
      skips = is_old ? NamedSkips::read_version_1(records[i]) : NamedSkips::read(records[i]);
      validate_name(skips.filter);  // It becomes part of a path.
    } catch (const Error&) {
      continue;
    }
    if (is_old && deleted_during_migration_.contains(skips.filter)) continue;
    if (skips.entry.size() == 0) {
      plain.forget(skips.filter);
      with_context.forget(skips.filter);
      if (!is_old && !unmigrated_.empty()) deleted_during_migration_.emplace(skips.filter);
    } else if (is_old || unmigrated_.empty()) {
      (skips.entry.context.empty() ? plain : with_context).add(skips, i);
    } else {
      dropped_ += skips.entry.size();  // A search needs the segments in order of time.
    }
  }
  std::string failure;
  for (Sorter* sorter : {&with_context, &plain}) {
    sorter->finish();
    if (!is_old) dropped_ += sorter->dropped();
    if (!sorter->failure().empty()) failure = sorter->failure();
  }
  if (!failure.empty()) note_failure(failure);
  is_failing_ = !failure.empty() || (!is_old && !unmigrated_.empty());
  return failure.empty();
}

void SkipLog::note_failure(std::string_view reason) {
  if (!std::exchange(is_failing_, true)) log::error("skip_log_failing", {{"reason", reason}});
}

std::optional<uint64_t> SkipLog::room() const {
  if (directory_.empty()) return std::nullopt;
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(directory_, error);
  if (error || disk.capacity == 0) return std::nullopt;  // Some file systems report no size.
  uint64_t held = plain_.status().bytes + with_context_.status().bytes;
  for (const auto& [name, size] : unmigrated_) held += size;
  return (disk.available + held) / 2;
}

void SkipLog::fit_to_disk() {
  if (const std::optional<uint64_t> bytes = room()) {
    plain_.fit_in(*bytes - *bytes / 4);
    with_context_.fit_in(*bytes / 4);
  }
}

void SkipLog::index() {
  constexpr int kLowestPriority = 19;
  setpriority(PRIO_PROCESS, static_cast<id_t>(gettid()), kLowestPriority);
  for (bool has_more = true; has_more && !is_stopping_;) {
    has_more = with_context_.index_one(skip_index::build) || plain_.index_one(skip_index::build);
  }
}

bool SkipLog::give_way() { return plain_.give_way() || with_context_.give_way(); }

Millis SkipLog::lead() const { return timeline_ != nullptr ? timeline_->lead() : 0; }

void SkipLog::flush() {
  const MutexLock lock(writing_);
  queue_->drain([this](uint64_t round, auto records) REQUIRES(writing_) {
    fit_to_disk();
    try {
      migrate_version_1();
    } catch (const Error& error) {
      note_failure(error.what());
    }
    store(round, records, Origin::Queue);
  });
}

void SkipLog::close() {
  flush();
  {
    const MutexLock lock(writing_);
    queue_->remove_files();
  }
  flush();  // The other half of the queue may have taken skips meanwhile.
}

void SkipLog::record(const Skips& skips) {
  skips_ += skips.seen_count;
  const size_t step = skips.context.empty() ? NamedSkips::kMostKeys : NamedSkips::kMostKeysWithText;
  thread_local Writer out;
  for (size_t start = 0; start < skips.seen.size(); start += step) {
    out.clear();
    const size_t count =
        NamedSkips::write(out, skips, start, std::min(skips.seen.size(), start + step));
    if (count == 0) continue;
    const RecordQueue::Pushed pushed = queue_->push(out.bytes());
    if (pushed == RecordQueue::Pushed::Dropped) dropped_ += count;
    if (pushed == RecordQueue::Pushed::DrainIsDue) writer_->wake();
  }
}

void SkipLog::forget(std::string_view name) {
  Writer out;
  NamedSkips::write(out, {.filter = name}, 0, 0);
  queue_->push(out.bytes(), /*is_vital=*/true);
  writer_->wake();
}

std::unique_ptr<SkipSearch> SkipLog::search(SkipQuery query) {
  flush();
  return std::make_unique<SkipSearch>(plain_, with_context_, std::move(query), lead());
}

SkipLogStatus SkipLog::status() const {
  SkipLogStatus status{plain_.status(), with_context_.status(), skips_, dropped_};
  for (RecordRing::Status* part : {&status.plain, &status.with_context}) {
    if (part->oldest) *part->oldest -= lead();
  }
  return status;
}

}  // namespace bloomgauge
