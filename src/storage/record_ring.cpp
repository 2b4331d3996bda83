#include "storage/record_ring.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/bytes.h"
#include "base/text.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

/// A segment counts as at least this much, because even a small file takes a whole block.
constexpr uint64_t kLeastCharge = 4 * kKiB;
/// A smaller segment is quickly read whole, and an owner has only a few.
constexpr uint64_t kLeastIndexed = 512 * kKiB;
/// The header, and the first record: a time, whether there is a seed, and the seed.
constexpr size_t kOpeningBytes = format::kHeaderBytes + format::kFrameBytes + 17;

std::string opening_of(Millis time, std::optional<uint64_t> seed) {
  Writer out;
  out.put(time, seed.has_value(), seed.value_or(0));
  return format::header(0)
      .append(format::Frame(out.bytes(), format::kHeaderBytes).bytes())
      .append(out.bytes());
}

uint64_t charge_of(const RecordRing::Segment& segment) {
  return segment.size == 0 ? 0 : std::max(kLeastCharge, segment.size) + segment.index_size;
}

/// No name of a filter holds a plus.
std::string index_path(const std::string& segment_path) { return segment_path + "+index"; }

}  // namespace

RecordRing::RecordRing(std::string prefix, uint64_t limit)
    : prefix_(std::move(prefix)), limit_(limit) {
  const MutexLock lock(mutex_);
  if (!prefix_.empty()) find_segments();
  publish_status();
}

std::string RecordRing::path_of(std::string_view owner, uint64_t number) const {
  return fmt::format("{}-{:012}-{}", prefix_, number, owner);
}

void RecordRing::find_segments() {
  namespace fs = std::filesystem;
  for (const auto& entry : fs::directory_iterator(fs::path(prefix_).parent_path())) {
    const std::string path = entry.path();
    if (!path.starts_with(prefix_ + "-")) continue;
    std::string_view rest = std::string_view(path).substr(prefix_.size() + 1);
    const auto number = parse_number<uint64_t>(take_until(rest, '-'));
    const std::string owner(take_until(rest, '+'));
    if (!number || owner.empty()) continue;
    if (path != path_of(owner, *number)) {
      const std::string indexed = path_of(owner, *number);
      if (path == index_path(indexed) && !fs::exists(indexed)) unlink(path.c_str());
      continue;
    }
    std::array<char, kOpeningBytes> opening{};
    if (File(path, O_RDONLY).read(opening) < opening.size()) {
      unlink(path.c_str());
      continue;
    }
    Reader in(std::string_view(opening.data(), opening.size())
                  .substr(format::kHeaderBytes + format::kFrameBytes));
    Segment segment{.number = *number, .first_time = in.get<Millis>(), .serial = next_serial_++};
    if (in.get<bool>()) segment.seed = in.get<uint64_t>();
    std::error_code no_index;
    const uint64_t index_size = fs::file_size(index_path(path), no_index);
    // A damaged one gets no time and no index, so that every search reads it and reports that.
    const bool is_sound = std::ranges::equal(opening, opening_of(segment.first_time, segment.seed));
    if (!is_sound) segment.first_time = 0;
    Shelf& shelf = shelves_[owner];
    resize(shelf, segment, entry.file_size(), no_index || !is_sound ? 0 : index_size);
    shelf.segments.push_back(segment);
    shelf.next_number = std::max(shelf.next_number, *number + 1);
  }
  for (auto& [owner, shelf] : shelves_) {
    std::sort(shelf.segments.begin(), shelf.segments.end(),
              [](const Segment& a, const Segment& b) { return a.number < b.number; });
  }
}

void RecordRing::resize(Shelf& shelf, Segment& segment, uint64_t size, uint64_t index_size) {
  const uint64_t before = charge_of(segment);
  segment.size = size;
  segment.index_size = index_size;
  shelf.bytes += charge_of(segment) - before;
  bytes_ += charge_of(segment) - before;
}

/// An owner that holds little has small segments, so that it never loses much of its span at once.
uint64_t RecordRing::segment_size(const Shelf& shelf) const {
  return std::clamp(std::min(limit() / 16, std::max(64 * kKiB, shelf.bytes / 4)), kLeastCharge,
                    4 * kMiB);
}

uint64_t RecordRing::best_record_size() const {
  const MutexLock lock(mutex_);
  return std::clamp(limit() / 32, kLeastCharge, 128 * kKiB);
}

void RecordRing::append(std::string_view owner, Millis time, std::optional<uint64_t> seed,
                        std::string_view record) {
  const MutexLock lock(mutex_);
  const uint64_t most = std::max(kLeastCharge, kOpeningBytes + format::kFrameBytes + record.size());
  if (most > room_) {
    throw Error(Fault::NoRoom, "the disk of {} is nearly full, and the rest is kept for data",
                prefix_);
  }
  make_room(most);
  Shelf& shelf = shelves_[std::string(owner)];
  const bool is_new = !std::exchange(shelf.is_open, false) || shelf.segments.back().seed != seed;
  const uint64_t offset = is_new ? 0 : shelf.segments.back().size;
  std::string lead = is_new ? opening_of(time, seed) : "";
  lead.append(format::Frame(record, offset + lead.size()).bytes());
  const uint64_t size = offset + lead.size() + record.size();
  const bool is_full = size >= segment_size(shelf);
  if (!prefix_.empty()) {
    const std::string path = path_of(owner, shelf.next_number - (is_new ? 0 : 1));
    try {
      const File file(path, is_new ? O_WRONLY | O_CREAT | O_TRUNC : O_WRONLY);
      file.write_at(offset, lead);
      file.write_at(offset + lead.size(), record);
      if (is_full) file.begin_sync();
    } catch (const Error&) {
      // What was written of a new segment would hold disk space that no one counts.
      if (is_new) unlink(path.c_str());
      throw;
    }
  }
  if (is_new) {
    shelf.segments.push_back({.number = shelf.next_number++,
                              .first_time = time,
                              .seed = seed,
                              .serial = next_serial_++});
  }
  if (prefix_.empty()) {
    std::string& contents = contents_[shelf.segments.back().serial].append(lead).append(record);
    if (is_full) contents.shrink_to_fit();
  }
  resize(shelf, shelf.segments.back(), size, 0);
  shelf.is_open = !is_full;
  shelf.last_time = time;
}

void RecordRing::forget(std::string_view owner) {
  const MutexLock lock(mutex_);
  const auto found = shelves_.find(owner);
  if (found == shelves_.end()) return;
  while (!found->second.segments.empty()) drop_oldest(owner, found->second);
  shelves_.erase(found);
}

void RecordRing::make_room(uint64_t bytes) {
  while (bytes_ != 0 && bytes_ + bytes > limit()) drop_from_largest();
}

void RecordRing::drop_from_largest() {
  const auto largest = std::max_element(
      shelves_.begin(), shelves_.end(),
      [](const auto& a, const auto& b) { return a.second.bytes < b.second.bytes; });
  drop_oldest(largest->first, largest->second);
}

void RecordRing::drop_oldest(std::string_view owner, Shelf& shelf) {
  Segment& oldest = shelf.segments.front();
  if (!prefix_.empty()) {
    const std::string path = path_of(owner, oldest.number);
    unlink(index_path(path).c_str());
    unlink(path.c_str());
  }
  contents_.erase(oldest.serial);
  resize(shelf, oldest, 0, 0);
  shelf.last_time = std::max(shelf.last_time, oldest.first_time);
  shelf.segments.pop_front();
  if (shelf.segments.empty()) shelf.is_open = false;
}

void RecordRing::fit_in(uint64_t bytes) {
  const MutexLock lock(mutex_);
  room_ = bytes;
  while (bytes_ > room_) drop_from_largest();
  publish_status();
}

bool RecordRing::give_way() {
  const MutexLock lock(mutex_);
  if (bytes_ == 0) return false;
  drop_from_largest();
  publish_status();
  return true;
}

bool RecordRing::index_one(const std::function<std::string(std::string_view)>& build) {
  std::string owner;
  Segment segment;
  {
    const MutexLock lock(mutex_);
    Segment* newest = nullptr;
    for (auto& [name, shelf] : shelves_) {
      for (size_t i = 0; i + (shelf.is_open ? 1 : 0) < shelf.segments.size(); ++i) {
        Segment& next = shelf.segments[i];
        if (next.size < kLeastIndexed || next.index_size != 0 || next.was_offered_for_indexing ||
            (newest != nullptr && newest->first_time > next.first_time))
          continue;
        newest = &next;
        owner = name;
      }
    }
    if (newest == nullptr) return false;
    newest->was_offered_for_indexing = true;
    segment = *newest;
  }
  const std::string path = path_of(owner, segment.number);
  std::string index;
  try {
    read(owner, segment, 0, segment.size, index);
    index = build(index);
    if (!index.empty()) File(index_path(path), O_WRONLY | O_CREAT | O_TRUNC).write_at(0, index);
  } catch (const Error&) {
    index.clear();  // Without an index, the segment is only slower to search.
  }
  // Few records are ever read, so the page cache need not keep them. The system frees only pages
  // that have reached the disk, so each file is named to it several times.
  constexpr size_t kEvictions = 3;
  indexed_.push_back(path);
  if (indexed_.size() > kEvictions) indexed_.pop_front();
  for (const std::string& indexed : indexed_) {
    const Descriptor file(open(indexed.c_str(), O_RDONLY | O_CLOEXEC));
    if (file) posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  }

  const MutexLock lock(mutex_);
  if (index.empty() || !holds(owner, segment)) {
    unlink(index_path(path).c_str());
    return true;
  }
  Shelf& shelf = shelves_[owner];
  resize(shelf, *std::ranges::find(shelf.segments, segment.serial, &Segment::serial), segment.size,
         index.size());
  make_room(0);
  publish_status();
  return true;
}

std::vector<RecordRing::Segment> RecordRing::segments_of(std::string_view owner) const {
  const MutexLock lock(mutex_);
  const auto found = shelves_.find(owner);
  if (found == shelves_.end()) return {};
  return {found->second.segments.begin(), found->second.segments.end()};
}

bool RecordRing::holds(std::string_view owner, const Segment& segment) const {
  const auto found = shelves_.find(owner);
  return found != shelves_.end() &&
         std::ranges::count(found->second.segments, segment.serial, &Segment::serial) != 0;
}

void RecordRing::read(std::string_view owner, const Segment& segment, uint64_t start, uint64_t end,
                      std::string& bytes) const {
  MutexLock lock(mutex_);
  if (start >= end || !holds(owner, segment)) {
    bytes.clear();
  } else if (prefix_.empty()) {
    bytes.assign(contents_.at(segment.serial), start, end - start);
  } else {
    const File file(path_of(owner, segment.number), O_RDONLY);
    lock.unlock();
    bytes.resize(end - start);
    bytes.resize(file.read_at(start, bytes));
  }
}

format::Records RecordRing::split(std::string_view bytes, uint64_t start) {
  format::Records records = format::split_records(bytes, start);
  if (start == 0 && !records.intact.empty()) records.intact.erase(records.intact.begin());
  return records;
}

std::optional<File> RecordRing::open_index(std::string_view owner, const Segment& segment) const {
  const MutexLock lock(mutex_);
  if (segment.index_size == 0 || !holds(owner, segment)) return std::nullopt;
  try {
    return File(index_path(path_of(owner, segment.number)), O_RDONLY);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void RecordRing::refresh_status() {
  const MutexLock lock(mutex_);
  publish_status();
}

void RecordRing::publish_status() {
  Millis first = kNever;
  std::optional<Millis> whole_since;
  for (const auto& [owner, shelf] : shelves_) {
    const bool is_empty = shelf.segments.empty();
    const Millis start = is_empty ? shelf.last_time : shelf.segments.front().first_time;
    if (!is_empty) first = std::min(first, start);
    if (shelf.next_number != shelf.segments.size())
      whole_since = std::max(whole_since.value_or(start), start);
  }
  Status status{.bytes = bytes_, .limit = limit(), .has_wrapped = whole_since.has_value()};
  if (bytes_ != 0) status.oldest = whole_since.value_or(first);
  const MutexLock lock(status_mutex_);
  status_ = status;
}

RecordRing::Status RecordRing::status() const {
  const MutexLock lock(status_mutex_);
  return status_;
}

}  // namespace bloomgauge
