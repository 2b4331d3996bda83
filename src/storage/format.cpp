#include "storage/format.h"

#include <limits>

#include "base/bytes.h"
#include "base/gunzip.h"
#include "base/hash.h"

namespace bloomgauge::format {
namespace {

constexpr std::string_view kMagic = "BLOOMGAU";
constexpr uint16_t kXxh3 = 1;

std::string bytes_of(const Header& header) {
  Writer out;
  out.put_raw(kMagic);
  out.put(header.version, kXxh3, static_cast<uint16_t>(header.is_live), header.synced);
  out.put(checksum(out.bytes()));
  return out.take();
}

}  // namespace

std::string header(uint64_t synced, bool is_live) { return bytes_of({synced, is_live}); }

bool starts_as_stream(std::string_view bytes) {
  for (uint32_t version = kVersion; version >= 1; --version) {
    if (bytes.starts_with(bytes_of({.version = version}))) return true;
  }
  return false;
}

Header read_header(std::string_view bytes) {
  if (bytes.starts_with(kGzipMagic))
    throw Error(Fault::Invalid, "the data is compressed with gzip; uncompress it");
  if (!bytes.starts_with(kMagic.substr(0, bytes.size()))) {
    throw Error(Fault::Invalid, "the data is not in bloomgauge's format");
  }
  if (bytes.size() < kHeaderBytes) throw Error(Fault::Invalid, "the data ends inside its header");
  Reader in(bytes.substr(kMagic.size()));
  const auto version = in.get<uint32_t>();
  if (version > UINT8_MAX) {
    throw Error(
        Fault::Invalid,
        "the data's header is damaged, as curl -d @FILE leaves it; send it with curl -T FILE");
  }
  if (version > kVersion) {
    throw Error(Fault::Invalid,
                "the data is in format version {}, and this release reads up to version {}; use a "
                "newer bloomgauge",
                version, kVersion);
  }
  in.get<uint16_t>();
  const bool is_live = in.get<uint16_t>() != 0;
  const Header found{in.get<uint64_t>(), is_live, version};
  if (version == 0 || !bytes.starts_with(bytes_of(found))) {
    throw Error(Fault::Invalid, "the data's header fails its checksum");
  }
  return found;
}

Frame::Frame(std::string_view record, uint64_t offset) {
  if (record.size() > std::numeric_limits<uint32_t>::max()) {
    throw Error(Fault::TooLarge, "one change is past the limit of 4 GiB; split the batch");
  }
  const auto size = static_cast<uint32_t>(record.size());
  store(bytes_.data(), size);
  store(bytes_.data() + 4, ~size);
  store(bytes_.data() + 8, checksum(record) ^ offset);
}

std::optional<size_t> record_size(std::string_view frame) {
  const auto size = load<uint32_t>(frame.data());
  if (load<uint32_t>(frame.data() + 4) != ~size) return std::nullopt;
  return size;
}

bool is_intact(std::string_view framed_record, uint64_t offset) {
  return framed_record.starts_with(Frame(framed_record.substr(kFrameBytes), offset).bytes());
}

Records split_records(std::string_view bytes, uint64_t offset) {
  Records records;
  size_t at = offset == 0 ? kHeaderBytes : 0;
  records.is_damaged = offset == 0 && bytes.size() >= kHeaderBytes && !starts_as_stream(bytes);
  while (!records.is_damaged && at + kFrameBytes <= bytes.size()) {
    const auto size = record_size(bytes.substr(at));
    if (size && at + kFrameBytes + *size > bytes.size()) break;
    records.is_damaged = !size || !is_intact(bytes.substr(at, kFrameBytes + *size), offset + at);
    if (records.is_damaged) break;
    records.intact.push_back(bytes.substr(at + kFrameBytes, *size));
    at += kFrameBytes + *size;
  }
  return records;
}

}  // namespace bloomgauge::format
