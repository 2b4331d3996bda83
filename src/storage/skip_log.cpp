#include "storage/skip_log.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/bytes.h"
#include "base/timeline.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

/// A skip is one word: the low half of the key's hash, with the verdict in its two lowest bits.
constexpr uint64_t kVerdictBits = 3;
constexpr size_t kKeysPerRecord = 2048;
constexpr size_t kKeysPerRecordWithText = 64;
constexpr size_t kMostFoundBytes = 4 * kMiB;

std::string prefix_in(const std::string& directory, std::string_view name) {
  if (directory.empty()) return "";
  mkdir(directory.c_str(), 0700);
  return fmt::format("{}/{}", directory, name);
}

/// Writes the record for keys `start` to `end`, and returns how many of them were seen.
size_t write_record(Writer& out, const Skips& skips, size_t start, size_t end) {
  std::array<uint64_t, kKeysPerRecord> words;
  size_t count = 0;
  for (size_t i = start; i < end; ++i) {
    const Verdict verdict = skips.verdicts.empty() ? Verdict::Unknown : skips.verdicts[i];
    words[count] = (skips.hashes[i].low & ~kVerdictBits) | static_cast<uint64_t>(verdict);
    count += skips.seen[i];
  }
  out.put(skips.time, skips.estimated_fp_rate);
  out.put_text(skips.filter);
  out.put_text(skips.context);
  out.put_text(skips.traceparent);
  out.put_text({reinterpret_cast<const char*>(words.data()), count * 8});
  for (size_t i = start; i < end && !skips.context.empty(); ++i) {
    if (skips.seen[i] != 0) out.put_text(skips.keys[i]);
  }
  return count;
}

/// Appends the record's skips that match, last first.
void read_record(std::string_view record, const SkipQuery& query, std::vector<Skip>& found) {
  Reader in(record);
  const auto time = in.get<Millis>();
  const auto fp_rate = in.get<double>();
  if (in.get_text() != query.filter || time < query.since || time > query.until) return;
  const std::string_view context = in.get_text();
  const std::string_view traceparent = in.get_text();
  const std::string_view words = in.get_text();
  std::vector<std::string_view> keys;
  while (!in.done()) keys.push_back(in.get_text());
  for (size_t i = words.size() / 8; i-- > 0 && found.size() < query.limit;) {
    const auto word = load<uint64_t>(&words[i * 8]);
    if (query.key && ((word ^ query.key->low) & ~kVerdictBits) != 0) continue;
    found.push_back({time, word & ~kVerdictBits, fp_rate, static_cast<Verdict>(word & kVerdictBits),
                     std::string(context), std::string(traceparent)});
    if (i < keys.size()) found.back().key = keys[i];
  }
}

}  // namespace

SkipLog::SkipLog(const std::string& directory, uint64_t limit, const Timeline* timeline)
    : directory_(directory),
      timeline_(timeline),
      plain_(prefix_in(directory, "plain"), limit - limit / 4),
      with_context_(prefix_in(directory, "context"), limit / 4) {
  fit_to_disk();
  writer_.emplace(200, [this] { flush(); });
}

SkipLog::~SkipLog() {
  writer_.reset();
  flush();
}

void SkipLog::fit_to_disk() {
  if (directory_.empty()) return;
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(directory_, error);
  if (error || disk.capacity == 0) return;  // Some file systems report no size.
  const uint64_t room = (disk.available + plain_.status().bytes + with_context_.status().bytes) / 2;
  plain_.fit_in(room - room / 4);
  with_context_.fit_in(room / 4);
}

bool SkipLog::give_way() { return plain_.give_way() || with_context_.give_way(); }

Millis SkipLog::lead() const { return timeline_ != nullptr ? timeline_->lead() : 0; }

void SkipLog::flush() {
  fit_to_disk();
  with_context_.flush();
  plain_.flush();
}

void SkipLog::record(const Skips& skips) {
  const bool has_context = !skips.context.empty();
  RecordRing& ring = has_context ? with_context_ : plain_;
  skips_ += skips.seen_count;
  if (ring.is_backed_up()) return ring.drop(skips.seen_count);
  const size_t step = has_context ? kKeysPerRecordWithText : kKeysPerRecord;
  thread_local Writer out;
  size_t queued = 0;
  for (size_t start = 0; start < skips.seen.size(); start += step) {
    out.clear();
    const size_t count = write_record(out, skips, start, std::min(skips.seen.size(), start + step));
    if (count != 0) queued = ring.append(out.bytes(), count);
  }
  // Someone is likely to look up a skip that has a context, so it is written at once.
  if (has_context || queued >= kMiB) writer_->wake();
}

SkipLog::Found SkipLog::search(SkipQuery query) {
  const Millis ahead = lead();
  if (query.since != 0) query.since += ahead;
  if (query.until != kNever) query.until += ahead;
  Found found;
  for (RecordRing* ring : {&with_context_, &plain_}) {
    std::vector<Skip> skips;
    found.damaged |= !ring->read_back(query.since, [&](std::string_view record) {
      const size_t before = skips.size();
      read_record(record, query, skips);
      for (size_t i = before; i < skips.size(); ++i) {
        found.text_bytes += skips[i].context.size() + (skips[i].key ? skips[i].key->size() : 0);
      }
      if (found.text_bytes > kMostFoundBytes) {
        throw Error(Fault::TooLarge, "the skips found are past {} of text; give a lower limit",
                    format_size(kMostFoundBytes));
      }
      return skips.size() < query.limit;
    });
    std::move(skips.begin(), skips.end(), std::back_inserter(found.skips));
  }
  std::stable_sort(found.skips.begin(), found.skips.end(),
                   [](const Skip& a, const Skip& b) { return a.time > b.time; });
  found.skips.resize(std::min(found.skips.size(), query.limit));
  for (Skip& skip : found.skips) skip.time -= ahead;
  return found;
}

SkipLogStatus SkipLog::status() const {
  SkipLogStatus status{plain_.status(), with_context_.status(), skips_,
                       plain_.dropped_items() + with_context_.dropped_items()};
  for (RecordRing::Status* part : {&status.plain, &status.with_context}) {
    if (part->oldest) *part->oldest -= lead();
  }
  return status;
}

}  // namespace bloomgauge
