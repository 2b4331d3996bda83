#include "redis/log/entry.h"

#include <charconv>

namespace bloomgauge::redis {

EntryId EntryId::parse(std::string_view text) {
  EntryId id;
  const char* const end = text.data() + text.size();
  const char* const dash = std::from_chars(text.data(), end, id.time).ptr;
  expect_stored(dash != end && std::from_chars(dash + 1, end, id.serial).ptr == end,
                "a stream id that is not two numbers");
  return id;
}

std::string EntryId::text() const { return fmt::format("{}-{}", time, serial); }

Writer begin_entry(EntryKind kind, Stamp stamp) {
  Writer out;
  out.put(stamp.writer, stamp.sequence, kind);
  return out;
}

LogEntry::LogEntry(EntryId id, std::string bytes) : position_{.id = id}, bytes_(std::move(bytes)) {
  Reader(bytes_).into(position_.stamp.writer, position_.stamp.sequence, kind_);
}

Reader LogEntry::body() const {
  return Reader(std::string_view(bytes_).substr(sizeof(Stamp) + sizeof(EntryKind)));
}

}  // namespace bloomgauge::redis
