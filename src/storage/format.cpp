#include "storage/format.h"

#include <limits>

#include "base/bytes.h"
#include "base/hash.h"

namespace bloomgauge::format {
namespace {

constexpr std::string_view kMagic = "BLOOMGAU";
constexpr uint16_t kXxh3 = 1;

}  // namespace

std::string header(uint64_t synced, bool is_live) {
  Writer out;
  out.put_raw(kMagic);
  out.put(kVersion, kXxh3, static_cast<uint16_t>(is_live), synced);
  out.put(checksum(out.bytes()));
  return std::string(out.bytes());
}

Header read_header(std::string_view bytes) {
  if (!bytes.starts_with(kMagic.substr(0, bytes.size()))) {
    throw Error(Fault::Invalid, "the data is not in bloomgauge's format");
  }
  if (bytes.size() < kHeaderBytes) throw Error(Fault::Invalid, "the data ends inside its header");
  Reader in(bytes.substr(kMagic.size()));
  const auto version = in.get<uint32_t>();
  if (version > kVersion) {
    throw Error(Fault::Invalid,
                "the data is in format version {}, and this release reads up to version {}; use a "
                "newer bloomgauge",
                version, kVersion);
  }
  in.get<uint16_t>();
  const bool is_live = in.get<uint16_t>() != 0;
  const auto synced = in.get<uint64_t>();
  if (bytes.substr(0, kHeaderBytes) != header(synced, is_live)) {
    throw Error(Fault::Invalid, "the data's header fails its checksum");
  }
  return {synced, is_live};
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

}  // namespace bloomgauge::format
