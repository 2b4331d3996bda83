#include "storage/skip_entry.h"

#include <array>

namespace bloomgauge {
namespace {

constexpr uint64_t kHasContext = 1;
constexpr uint64_t kHasTraceparent = 2;

/// Seven bits a byte, lowest first. The top bit says that more follow.
void put_varint(Writer& out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) out.put(static_cast<uint8_t>(number | 0x80));
  out.put(static_cast<uint8_t>(number));
}

uint64_t get_varint(Reader& in) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = in.get<uint8_t>();
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80) return number;
  }
  refuse_stored("an overlong number");
}

void put_short_text(Writer& out, std::string_view text) {
  put_varint(out, text.size());
  out.put_raw(text);
}

std::string_view get_short_text(Reader& in) { return in.get_raw(get_varint(in)); }

/// Moves the sign to the lowest bit, so that a small step back in time is a small number too.
uint64_t zigzag(uint64_t step) { return (step << 1) ^ (0 - (step >> 63)); }
uint64_t unzigzag(uint64_t number) { return (number >> 1) ^ (0 - (number & 1)); }

}  // namespace

size_t NamedSkips::write(Writer& out, const Skips& skips, size_t start, size_t end) {
  std::array<uint64_t, kMostKeys> words;
  size_t count = 0;
#pragma GCC unroll 4
  for (size_t i = start; i < end; ++i) {
    const Verdict verdict = skips.verdicts.empty() ? Verdict::Unknown : skips.verdicts[i];
    words[count] = digest_of(skips.hashes[i].low) | static_cast<uint64_t>(verdict);
    count += skips.seen[i];
  }
  out.put(skips.seed.has_value(), skips.seed.value_or(0), skips.time, skips.estimated_fp_rate);
  out.put_text(skips.filter);
  out.put_text(skips.context);
  out.put_text(skips.traceparent);
  out.put_text({reinterpret_cast<const char*>(words.data()), count * sizeof(uint64_t)});
  for (size_t i = start; i < end && !skips.context.empty(); ++i) {
    if (skips.seen[i] != 0) out.put_text(skips.keys[i]);
  }
  return count;
}

NamedSkips NamedSkips::read(std::string_view record) {
  Reader in(record);
  const bool has_seed = in.get<bool>();
  const auto seed = in.get<uint64_t>();
  NamedSkips skips = read_version_1(in.get_rest());
  if (has_seed) skips.seed = seed;
  return skips;
}

NamedSkips NamedSkips::read_version_1(std::string_view record) {
  Reader in(record);
  NamedSkips skips;
  in.into(skips.entry.time, skips.entry.estimated_fp_rate);
  for (std::string_view* text :
       {&skips.filter, &skips.entry.context, &skips.entry.traceparent, &skips.entry.words})
    *text = in.get_text();
  skips.entry.keys = in.get_rest();
  expect_stored(skips.entry.words.size() % sizeof(uint64_t) == 0, "part of a skip");
  return skips;
}

void SkipChunk::add(const SkipEntry& entry, Mark mark) {
  if (skips_ == 0) {
    out_.put(mark.round, mark.record);
    first_time_ = entry.time;
  }
  out_.put_at(sizeof mark.round, mark.record);
  const auto rate = std::bit_cast<uint64_t>(entry.estimated_fp_rate);
  put_varint(out_, zigzag(static_cast<uint64_t>(entry.time) -
                          static_cast<uint64_t>(std::exchange(last_time_, entry.time))));
  put_varint(out_, rate ^ std::exchange(last_rate_, rate));
  put_varint(out_, entry.size() << 2 | (entry.context.empty() ? 0 : kHasContext) |
                       (entry.traceparent.empty() ? 0 : kHasTraceparent));
  out_.put_raw(entry.words);
  if (!entry.context.empty()) {
    put_short_text(out_, entry.context);
    put_short_text(out_, entry.keys);
  }
  if (!entry.traceparent.empty()) put_short_text(out_, entry.traceparent);
  skips_ += entry.size();
}

void SkipChunk::clear() {
  out_.clear();
  last_time_ = 0;
  last_rate_ = skips_ = 0;
}

SkipChunk::Mark SkipChunk::mark_of(std::string_view chunk) {
  Mark mark;
  Reader(chunk).into(mark.round, mark.record);
  return mark;
}

void SkipChunk::read(std::string_view chunk, std::vector<SkipEntry>& entries) {
  entries.clear();
  Reader in(chunk);
  in.get_raw(sizeof(Mark::round) + sizeof(Mark::record));
  for (uint64_t time = 0, rate = 0; !in.done();) {
    time += unzigzag(get_varint(in));
    rate ^= get_varint(in);
    const uint64_t shape = get_varint(in);
    SkipEntry entry{.time = static_cast<Millis>(time),
                    .estimated_fp_rate = std::bit_cast<double>(rate),
                    .words = in.get_raw((shape >> 2) * sizeof(uint64_t))};
    if ((shape & kHasContext) != 0) {
      entry.context = get_short_text(in);
      entry.keys = get_short_text(in);
    }
    if ((shape & kHasTraceparent) != 0) entry.traceparent = get_short_text(in);
    entries.push_back(entry);
  }
}

}  // namespace bloomgauge
