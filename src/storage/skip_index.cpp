#include "storage/skip_index.h"

#include <array>

#include "base/error.h"
#include "storage/format.h"
#include "storage/record_ring.h"
#include "storage/skip_entry.h"

namespace bloomgauge::skip_index {
namespace {

constexpr size_t kZones = 16;
constexpr size_t kRows = 2004;

/// With its frame, it takes 4 KiB.
struct Page {
  uint32_t pages;
  std::array<uint32_t, kZones + 1> zone_starts;
  std::array<uint16_t, kRows> rows;
};
constexpr size_t kFramedPageBytes = format::kFrameBytes + sizeof(Page);
static_assert(kFramedPageBytes == 4096);

std::array<size_t, 3> rows_of(uint64_t digest) {
  const auto row = [digest](int shift) { return ((digest >> shift) & 0xffff) * kRows >> 16; };
  return {row(2), row(18), row(34)};
}

}  // namespace

std::string build(std::string_view segment) {
  const format::Records chunks = RecordRing::split(segment, 0);
  if (chunks.is_damaged || chunks.intact.empty() || segment.size() > UINT32_MAX) return "";
  std::vector<SkipEntry> entries;
  size_t skips = 0;
  for (const std::string_view chunk : chunks.intact) {
    SkipChunk::read(chunk, entries);
    for (const SkipEntry& entry : entries) skips += entry.size();
  }
  std::vector<Page> pages(skips / sizeof(Page::rows) + 1);
  std::array<uint32_t, kZones + 1> starts;
  starts.fill(static_cast<uint32_t>(segment.size()));
  size_t zones_begun = 0;
  for (const std::string_view chunk : chunks.intact) {
    const size_t start = static_cast<size_t>(chunk.data() - segment.data()) - format::kFrameBytes;
    const size_t zone = start * kZones / segment.size();
    while (zones_begun <= zone) starts[zones_begun++] = static_cast<uint32_t>(start);
    SkipChunk::read(chunk, entries);
    for (const SkipEntry& entry : entries) {
      for (size_t i = 0; i < entry.size(); ++i) {
        const uint64_t digest = digest_of(entry.word(i));
        Page& page = pages[reduce(digest, pages.size())];
        for (const size_t row : rows_of(digest)) page.rows[row] |= static_cast<uint16_t>(1 << zone);
      }
    }
  }
  std::string index;
  index.reserve(pages.size() * kFramedPageBytes);
  for (Page& page : pages) {
    page.pages = static_cast<uint32_t>(pages.size());
    page.zone_starts = starts;
    const std::string_view bytes(reinterpret_cast<const char*>(&page), sizeof page);
    index.append(format::Frame(bytes, index.size()).bytes()).append(bytes);
  }
  return index;
}

std::optional<std::vector<Zone>> find(const File& index, uint64_t digest) {
  const uint64_t pages = index.size() / kFramedPageBytes;
  const uint64_t offset = reduce(digest, pages) * kFramedPageBytes;
  std::array<char, kFramedPageBytes> framed{};
  try {
    index.read_at(offset, framed);
  } catch (const Error&) {
    return std::nullopt;
  }
  if (!format::is_intact({framed.data(), framed.size()}, offset)) return std::nullopt;
  const auto page = load<Page>(&framed[format::kFrameBytes]);
  if (page.pages != pages || !std::ranges::is_sorted(page.zone_starts)) return std::nullopt;
  unsigned candidates = ~0U;
  for (const size_t row : rows_of(digest)) candidates &= page.rows[row];
  std::vector<Zone> zones;
  for (size_t zone = 0; zone < kZones; ++zone) {
    if ((candidates >> zone & 1) != 0)
      zones.push_back({page.zone_starts[zone], page.zone_starts[zone + 1]});
  }
  return zones;
}

}  // namespace bloomgauge::skip_index
