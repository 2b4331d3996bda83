#include "cache/cache_records.h"

#include "structure/record.h"

namespace bloomgauge {

void write_guard(Writer& out, const Guard& guard) {
  out.put(Op::Guard, guard.id(), guard.size().capacity);
  guard.size().shape.write(out);
}

std::pair<uint64_t, Guard::Size> read_guard(Reader& in, Kind kind) {
  const auto id = in.get<uint64_t>();
  Guard::Size size{.capacity = in.get<uint64_t>()};
  size.shape = Shape::read(in);
  expect_stored(size.capacity >= 1 && size.capacity < kMostKeys && size.shape.kind() == kind,
                "a filter that does not fit its cache");
  return {id, size};
}

void write_entries(Writer& out, std::span<const Entry> entries) {
  out.put(Op::Put);
  write_packed(out, entries);
}

void write_packed(Writer& out, std::span<const Entry> entries) {
  size_t size = 0;
  for (const Entry& entry : entries) size += entry.packed_size();
  out.put(static_cast<uint32_t>(size));
  char* at = out.extend(size);
  for (const Entry& entry : entries) entry.pack(std::exchange(at, at + entry.packed_size()));
}

std::vector<Entry> read_entries(Reader& in) {
  std::vector<Entry> entries;
  for (std::string_view packed = in.get_text(); !packed.empty();)
    entries.push_back(Entry::take(packed));
  return entries;
}

void write_erasures(Writer& out, Keys keys) {
  if (keys.empty()) return;
  out.put(Op::Invalidate);
  write_key_list(out, keys);
}

void write_key_list(Writer& out, Keys keys) {
  out.put(static_cast<uint32_t>(keys.size()));
  for (const std::string_view key : keys) out.put_text(key);
}

std::vector<std::string_view> read_erasures(Reader& in) {
  std::vector<std::string_view> keys(in.get_count(4));
  for (std::string_view& key : keys) key = in.get_text();
  return keys;
}

}  // namespace bloomgauge
