#include "storage/record_queue.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/bytes.h"
#include "base/finally.h"
#include "base/hash.h"
#include "base/units.h"
#include "storage/format.h"

namespace bloomgauge {
namespace {

/// A file begins with the number of its round. Each frame's checksum depends on that, so a new
/// number voids all that earlier rounds left behind.
constexpr uint64_t kRoundBytes = sizeof(uint64_t);
constexpr uint64_t kMostOverflow = 32 * kMiB;
/// A drain is due at this size, and otherwise comes each second.
constexpr uint64_t kDrainBytes = kMiB;
/// Once a burst is over, a half gives back the memory and the disk that lie past this.
constexpr uint64_t kKeptBytes = 2 * kMiB;

uint64_t padded(uint64_t size) { return (size + 7) / 8 * 8; }

/// Appends the intact records of `round`. It passes over anything else, since a thread may have
/// been killed before it filled its place, and after another had filled a later one.
void find_queued(std::string_view bytes, uint64_t round, std::vector<std::string_view>& records) {
  for (size_t at = 0; at + format::kFrameBytes <= bytes.size();) {
    const auto size = format::record_size(bytes.substr(at));
    if (size && format::is_intact(bytes.substr(at, format::kFrameBytes + *size), round)) {
      records.push_back(bytes.substr(at + format::kFrameBytes, *size));
      at += padded(format::kFrameBytes + *size);
    } else {
      at += 8;
    }
  }
}

std::string queue_path(const std::string& prefix, size_t half) {
  return prefix.empty() ? "" : fmt::format("{}-{}", prefix, half);
}

}  // namespace

RecordQueue::RecordQueue(const std::string& prefix, uint64_t file_bytes)
    : file_bytes_(file_bytes), next_round_(random_word() / 2) {
  for (size_t i = 0; i < halves_.size(); ++i) {
    halves_[i].path = queue_path(prefix, i);
    prepare(halves_[i]);
  }
}

void RecordQueue::recover(const std::string& prefix, const Take& take) {
  std::vector<std::pair<uint64_t, std::string>> rounds;
  for (const std::string& path : {queue_path(prefix, 0), queue_path(prefix, 1)}) {
    if (access(path.c_str(), R_OK) != 0) continue;
    std::string bytes = read_file(path);
    if (bytes.size() < kRoundBytes) continue;
    const auto round = load<uint64_t>(bytes.data());
    rounds.emplace_back(round, std::move(bytes));
  }
  std::sort(rounds.begin(), rounds.end());
  for (const auto& [round, bytes] : rounds) {
    std::vector<std::string_view> records;
    find_queued(std::string_view(bytes).substr(kRoundBytes), round, records);
    take(round, records);
  }
}

/// Readies a half for its next round, so that all that might wait for the disk happens here.
void RecordQueue::prepare(Half& half) {
  constexpr uint64_t kTouchedBytes = 32 * kKiB;
  const bool was_small = half.used + half.overflow.size() < kDrainBytes;
  half.most_used = std::max(half.most_used, half.used);
  half.round = next_round_++;
  half.used = 0;
  half.overflow.clear();
  if (was_small && half.overflow.capacity() > kKeptBytes) half.overflow.shrink_to_fit();
  if (half.has_failed.exchange(false) || half.path.empty()) half.mapping.reset();
  if (half.path.empty()) return;
  if (!half.mapping) {
    try {
      const File file(half.path, O_RDWR | O_CREAT | O_TRUNC);
      file.truncate(file_bytes_);
      half.mapping.emplace(file, exact::Mapping::Mode::Write);
    } catch (const Error&) {
      return;  // It is tried again in the next round.
    }
  }
  if (was_small && std::exchange(half.most_used, 0) > kKeptBytes)
    half.mapping->discard_from(kKeptBytes);
  // The first write to a page that the system has saved goes through the file system.
  const exact::Mapping::Access access;
  const std::span<char> bytes = half.mapping->writable();
  store(bytes.data(), half.round);
  for (uint64_t at = 4 * kKiB; at < std::min(kTouchedBytes, file_bytes_); at += 4 * kKiB)
    bytes[at] = 0;
  if (access.has_failed()) half.mapping.reset();
}

/// While the disk holds up a drain, it could also hold up a write to a mapping.
bool RecordQueue::is_stalled() const {
  const Millis since = draining_since_;
  return since != kNever && steady_now() - since > kSecond;
}

RecordQueue::Pushed RecordQueue::push(std::string_view record, bool is_vital) {
  const uint64_t size = padded(format::kFrameBytes + record.size());
  const bool may_map = !is_stalled();
  MutexLock lock(mutex_);
  Half& half = *filling_;
  if (!may_map || !half.mapping || !half.overflow.empty() ||
      kRoundBytes + half.used + size > file_bytes_) {
    const size_t at = half.overflow.size();
    if (at > kMostOverflow && !is_vital) return Pushed::Dropped;
    half.overflow.append(format::Frame(record, half.round).bytes()).append(record);
    half.overflow.resize(at + size);
    return half.mapping || at + size >= kDrainBytes ? Pushed::DrainIsDue : Pushed::Queued;
  }
  char* const place = &half.mapping->writable()[kRoundBytes + half.used];
  const uint64_t due_at = std::min(kDrainBytes, file_bytes_ / 4);
  const bool is_due = half.used < due_at && half.used + size >= due_at;
  half.used += size;
  ++half.copying;
  lock.unlock();

  const exact::Mapping::Access access;
  format::Frame(record, half.round).copy_with(record, place);
  if (access.has_failed()) half.has_failed = true;
  --half.copying;
  return is_due ? Pushed::DrainIsDue : Pushed::Queued;
}

void RecordQueue::drain(const Take& take) {
  MutexLock lock(mutex_);
  Half& half = *std::exchange(filling_, &halves_[filling_ == halves_.data() ? 1 : 0]);
  lock.unlock();
  draining_since_ = steady_now();
  const Finally leaving([&] {
    prepare(half);
    draining_since_ = kNever;
  });
  while (half.copying != 0) std::this_thread::sleep_for(std::chrono::microseconds(50));
  const exact::Mapping::Access access;
  std::vector<std::string_view> records;
  if (half.mapping)
    find_queued(half.mapping->bytes().substr(kRoundBytes, half.used), half.round, records);
  find_queued(half.overflow, half.round, records);
  if (access.has_failed()) half.has_failed = true;
  take(half.round, records);
}

void RecordQueue::remove_files() {
  for (Half& half : halves_) {
    if (!half.path.empty()) unlink(std::exchange(half.path, "").c_str());
  }
}

}  // namespace bloomgauge
