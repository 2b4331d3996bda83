#include "table/sharded_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "table/pipeline.h"
#include "table/scattered_table.h"

namespace bloomgauge {

ShardDirectory::ShardDirectory(uint32_t shards, std::vector<Part> parts)
    : parts_(std::move(parts)), first_parts_(shards + 1) {
  uint64_t offset = bytes_for(parts_.size());
  for (Part& part : parts_) {
    part.offset = offset;
    offset += part.shape.bytes();
    ++first_parts_[part.shard + 1];
  }
  std::partial_sum(first_parts_.begin(), first_parts_.end(), first_parts_.begin());
}

ShardDirectory ShardDirectory::read(std::string_view bytes) {
  constexpr uint64_t kMostCells = uint64_t{1} << 32;  // The bits in the longest Redis string.
  Reader in(bytes);
  const auto shards = in.get<uint64_t>();
  expect_stored(shards >= 1 && shards <= kMostShards, "an impossible number of shards");
  std::vector<Part> parts;
  while (!in.done()) {
    std::array<uint64_t, 4> fields{};
    for (uint64_t& field : fields) in.into(field);
    const auto [shard, cells, k, salt] = fields;
    expect_stored(shard < shards && (parts.empty() || shard >= parts.back().shard) && cells >= 1 &&
                      cells <= kMostCells && k >= 1 && k <= kMostProbes,
                  "an impossible shard");
    parts.push_back(
        {static_cast<uint32_t>(shard), {Layout::Classic, cells, static_cast<uint32_t>(k), salt}});
  }
  return {static_cast<uint32_t>(shards), std::move(parts)};
}

std::string ShardDirectory::bytes() const {
  Writer out;
  out.put(uint64_t{first_parts_.size() - 1});
  for (const Part& part : parts_)
    out.put(uint64_t{part.shard}, part.shape.cells, uint64_t{part.shape.k}, part.shape.salt);
  return out.take();
}

Shape ShardDirectory::shape() const {
  const uint64_t end = parts_.back().offset + parts_.back().shape.bytes();
  return {Layout::Sharded, end * 8, static_cast<uint32_t>(parts_.size()), checksum(bytes())};
}

double ShardDirectory::fp_rate(std::span<const uint64_t> bits_set) const {
  std::vector<double> rates(first_parts_.size() - 1);
  for (size_t i = 0; i < parts_.size(); ++i) {
    double& rate = rates[parts_[i].shard];
    rate += (1 - rate) * scattered_fp_rate(parts_[i].shape, bits_set[i]);
  }
  return std::accumulate(rates.begin(), rates.end(), 0.0) / static_cast<double>(rates.size());
}

void ShardedTable::find(Hashes keys, Marks marks, uint8_t mark) const {
  // One probe of every key at a time, so that their cache misses overlap.
  struct Search {
    size_t index;
    std::span<const ShardDirectory::Part> parts;  // Those that are not yet ruled out.
    uint32_t probe;
    uint64_t bit;
  };
  constexpr size_t kStep = 256;
  const auto* const bytes = reinterpret_cast<const uint8_t*>(words().data());
  std::array<Search, kStep> searches;
  for (size_t next = 0, count = 0; next < keys.size() || count != 0;) {
    for (; next < keys.size() && count < kStep; ++next) {
      const auto parts = directory_.parts_of(keys[next]);
      if (marks[next] == 0 && !parts.empty()) searches[count++] = {next, parts, 0, 0};
    }
    const std::span<Search> open(searches.data(), std::exchange(count, 0));
    for (Search& search : open) {
      const ShardDirectory::Part& part = search.parts.front();
      search.bit = part.offset * 8 + probe_cell(part.shape, keys[search.index], search.probe);
      prefetch_line(&bytes[search.bit / 8]);
    }
    for (Search search : open) {
      // Redis numbers the bits of a byte from the highest.
      if ((bytes[search.bit / 8] & 0x80U >> search.bit % 8) == 0) {
        search.parts = search.parts.subspan(1);
        search.probe = 0;
      } else if (++search.probe == search.parts.front().shape.k) {
        marks[search.index] = mark;
        continue;
      }
      if (!search.parts.empty()) searches[count++] = search;
    }
  }
}

Inserted ShardedTable::insert(Hashes keys, Marks marks, std::span<Receipt> /*receipts*/,
                              Limit /*limit*/) {
  find(keys, marks, 1);
  const Marks own = marks.first(keys.size());
  return {.keys = static_cast<size_t>(std::find(own.begin(), own.end(), 0) - own.begin())};
}

void ShardedTable::recount() {
  ShardDirectory directory = ShardDirectory::read(
      {reinterpret_cast<const char*>(words().data()), ShardDirectory::bytes_for(shape().k)});
  expect_stored(directory.shape() == shape(), "shards that do not fit their table");
  std::vector<uint64_t> bits_set;
  uint64_t cells = 0;
  uint64_t cells_in_use = 0;
  for (const ShardDirectory::Part& part : directory.parts()) {
    uint64_t bits = 0;
    for (const uint64_t word : words().subspan(part.offset / 8, part.shape.bytes() / 8))
      bits += static_cast<uint64_t>(std::popcount(word));
    expect_stored(bits <= part.shape.cells, "more cells in use than its table has");
    bits_set.push_back(bits);
    cells += part.shape.cells;
    cells_in_use += bits;
  }
  // A snapshot leaves out an empty table, and this one cannot do without its directory.
  expect_stored(cells_in_use != 0, "shards without keys");
  fp_rate_ = directory.fp_rate(bits_set);
  fill_ = static_cast<double>(cells_in_use) / static_cast<double>(cells);
  directory_ = std::move(directory);
}

}  // namespace bloomgauge
