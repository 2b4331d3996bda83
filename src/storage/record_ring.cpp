#include "storage/record_ring.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "storage/format.h"

namespace bloomgauge {
namespace {

constexpr uint64_t kMostQueued = 16 * kMiB;
/// A segment counts as at least this much, because even a small file takes a whole block.
constexpr uint64_t kLeastCharge = 4 * kKiB;

/// What stands in the place of a frame while a record is queued.
struct Queued {
  uint64_t size;
  uint64_t items;
};
static_assert(sizeof(Queued) == format::kFrameBytes);

/// The intact records at the start of a segment, and whether damage ended them. A record that is
/// cut short by the end of the file is a crash's trace, not damage.
std::pair<std::vector<std::string_view>, bool> split_records(std::string_view segment) {
  std::vector<std::string_view> records;
  if (segment.size() < format::kHeaderBytes) return {records, false};
  if (!format::starts_as_stream(segment)) return {records, true};
  for (size_t at = format::kHeaderBytes; at + format::kFrameBytes <= segment.size();) {
    const auto size = format::record_size(segment.substr(at));
    if (size && at + format::kFrameBytes + *size > segment.size()) break;
    if (!size || !format::is_intact(segment.substr(at, format::kFrameBytes + *size), at)) {
      return {records, true};
    }
    records.push_back(segment.substr(at + format::kFrameBytes, *size));
    at += format::kFrameBytes + *size;
  }
  return {records, false};
}

}  // namespace

RecordRing::RecordRing(std::string prefix, uint64_t limit)
    : prefix_(std::move(prefix)), limit_(limit) {
  const MutexLock lock(segments_mutex_);
  if (!prefix_.empty()) find_segments();
  publish_status();
}

std::string RecordRing::path_of(uint64_t number) const {
  return fmt::format("{}-{:012}", prefix_, number);
}

void RecordRing::find_segments() {
  namespace fs = std::filesystem;
  for (const auto& entry : fs::directory_iterator(fs::path(prefix_).parent_path())) {
    const std::string path = entry.path();
    const auto number = parse_number<uint64_t>(path.substr(path.rfind('-') + 1));
    if (!number || path != path_of(*number)) continue;
    std::array<char, format::kHeaderBytes + format::kFrameBytes + sizeof(Millis)> start{};
    if (File(path, O_RDONLY).read(start) < start.size()) {
      unlink(path.c_str());
      continue;
    }
    const Millis first_time = std::max<Millis>(0, load<Millis>(start.end() - sizeof(Millis)));
    segments_.push_back({*number, first_time, entry.file_size()});
    bytes_ += std::max(kLeastCharge, segments_.back().size);
    next_number_ = std::max(next_number_, *number + 1);
  }
  std::sort(segments_.begin(), segments_.end(),
            [](const Segment& a, const Segment& b) { return a.number < b.number; });
}

size_t RecordRing::append(std::string_view record, uint64_t items) {
  const Queued queued{record.size(), items};
  const MutexLock lock(queue_mutex_);
  queue_.append(reinterpret_cast<const char*>(&queued), sizeof queued).append(record);
  return queue_.size();
}

bool RecordRing::is_backed_up() const {
  const MutexLock lock(queue_mutex_);
  return queue_.size() > kMostQueued;
}

void RecordRing::flush() {
  const MutexLock lock(segments_mutex_);
  {
    const MutexLock queue_lock(queue_mutex_);
    if (queue_.empty()) return;
    writing_.swap(queue_);
  }
  uint64_t items = 0;
  for (size_t at = 0; at < writing_.size();) {
    const auto queued = load<Queued>(&writing_[at]);
    items += queued.items;
    at += sizeof queued + queued.size;
  }
  try {
    write(writing_, items);
    failing_ = false;
  } catch (const Error& error) {
    // What was written of a new segment would hold disk space that no one counts.
    if (!prefix_.empty()) unlink(path_of(next_number_).c_str());
    is_open_ = false;
    dropped_items_ += items;
    if (!std::exchange(failing_, true)) log::error("skip_log_failing", {{"reason", error.what()}});
  }
  writing_.clear();
  if (writing_.capacity() > 4 * kMiB) writing_.shrink_to_fit();
  publish_status();
}

/// Frames and writes the queue a segment's worth at a time, counting `items` down as it goes.
void RecordRing::write(std::string& queue, uint64_t& items) {
  const uint64_t segment_size = std::clamp(limit() / 16, kLeastCharge, 4 * kMiB);
  for (size_t start = 0, end = 0; start < queue.size(); start = end) {
    const bool is_new = !is_open_ || segments_.back().size >= segment_size;
    const uint64_t offset = is_new ? 0 : segments_.back().size;
    const std::string header = is_new ? format::header(0) : "";
    uint64_t size = offset + header.size();
    uint64_t framed_items = 0;
    while (end < queue.size() && size < segment_size) {
      const auto queued = load<Queued>(&queue[end]);
      const format::Frame frame(std::string_view(queue).substr(end + sizeof queued, queued.size),
                                size);
      frame.bytes().copy(&queue[end], sizeof queued);
      framed_items += queued.items;
      end += sizeof queued + queued.size;
      size += sizeof queued + queued.size;
    }
    const std::string_view framed = std::string_view(queue).substr(start, end - start);
    if (size > room_) {
      throw Error(Fault::NoRoom, "the disk of {} is nearly full, and the rest is kept for data",
                  prefix_);
    }
    make_room(size - offset, is_new ? 0 : 1);
    if (!prefix_.empty()) {
      if (is_new) evict_finished();
      const File file(path_of(next_number_ - (is_new ? 0 : 1)),
                      O_WRONLY | O_CREAT | (is_new ? O_TRUNC : 0));
      file.write_at(offset, header);
      file.write_at(offset + header.size(), framed);
    }
    if (is_new) segments_.push_back({next_number_++, load<Millis>(&queue[start + sizeof(Queued)])});
    if (prefix_.empty()) segments_.back().contents.append(header).append(framed);
    bytes_ += std::max(kLeastCharge, size) - (is_new ? 0 : std::max(kLeastCharge, offset));
    segments_.back().size = size;
    is_open_ = true;
    items -= framed_items;
  }
}

void RecordRing::make_room(uint64_t bytes, size_t segments_to_keep) {
  while (bytes_ + bytes > limit() && segments_.size() > segments_to_keep) drop_oldest();
}

void RecordRing::drop_oldest() {
  if (!prefix_.empty()) unlink(path_of(segments_.front().number).c_str());
  bytes_ -= std::max(kLeastCharge, segments_.front().size);
  segments_.pop_front();
  if (segments_.empty()) is_open_ = false;
}

void RecordRing::fit_in(uint64_t bytes) {
  const MutexLock lock(segments_mutex_);
  room_ = bytes;
  while (bytes_ > room_) drop_oldest();
  publish_status();
}

bool RecordRing::give_way() {
  const MutexLock lock(segments_mutex_);
  if (segments_.empty()) return false;
  drop_oldest();
  publish_status();
  return true;
}

/// Drops finished segments from the page cache, since few records are ever read. Each is asked for
/// several times: the first call only starts writing its pages, and a later one frees them.
void RecordRing::evict_finished() const {
  constexpr size_t kNewest = 3;
  for (size_t i = segments_.size() - std::min(kNewest, segments_.size()); i < segments_.size();
       ++i) {
    try {
      File(path_of(segments_[i].number), O_RDONLY).evict();
    } catch (const Error&) {
      // Someone has removed it, which is no reason to drop new records.
    }
  }
}

void RecordRing::publish_status() {
  const MutexLock lock(queue_mutex_);
  status_ = {.bytes = bytes_, .limit = limit(), .has_wrapped = next_number_ != 0};
  if (!segments_.empty()) {
    status_.oldest = segments_.front().first_time;
    status_.has_wrapped = segments_.front().number != 0;
  }
}

RecordRing::Status RecordRing::status() const {
  const MutexLock lock(queue_mutex_);
  return status_;
}

bool RecordRing::read_back(Millis since, const std::function<bool(std::string_view)>& visit) {
  // Threads queue their records a little out of order.
  constexpr Millis kDisorder = kSecond;
  flush();
  bool sound = true;
  for (uint64_t before = std::numeric_limits<uint64_t>::max();;) {
    MutexLock lock(segments_mutex_);
    const auto next = std::find_if(segments_.rbegin(), segments_.rend(),
                                   [&](const Segment& s) { return s.number < before; });
    if (next == segments_.rend()) return sound;
    Segment segment = *next;
    const std::optional<File> file =
        prefix_.empty() ? std::nullopt : std::optional(File(path_of(segment.number), O_RDONLY));
    lock.unlock();
    if (file) {
      segment.contents.resize(segment.size);
      segment.contents.resize(file->read(segment.contents));
    }
    const auto [records, damaged] = split_records(segment.contents);
    sound = sound && !damaged;
    if (!std::all_of(records.rbegin(), records.rend(), visit)) return sound;
    if (!damaged && segment.first_time < since - kDisorder) return sound;
    before = segment.number;
  }
}

}  // namespace bloomgauge
