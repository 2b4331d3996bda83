#include "table/shape.h"

#include "base/hash.h"
#include "table/flat_table.h"
#include "table/sharded_table.h"

namespace bloomgauge {
namespace {

bool is_possible(const Shape& shape) {
  constexpr uint64_t kMostCells = uint64_t{1} << 56;
  if (shape.cells == 0 || shape.cells > kMostCells || shape.k == 0) return false;
  switch (shape.layout) {
    case Layout::Classic:
    case Layout::Counting:
      return shape.k <= kMostProbes;
    case Layout::Blocked:
      return shape.k == kBlockWords && shape.cells % kBlockBits == 0;
    case Layout::Cuckoo:
      return shape.k <= kWidestFingerprint && shape.cells >= kBucketSlots &&
             shape.cells % (kBucketSlots * shape.segments()) == 0;
    case Layout::Exact:
      return shape.k == 1;
    case Layout::Sharded:
      return shape.bytes() > ShardDirectory::bytes_for(shape.k);
  }
  return false;
}

}  // namespace

Kind Shape::kind() const {
  switch (layout) {
    case Layout::Counting:
      return Kind::Counting;
    case Layout::Cuckoo:
      return Kind::Cuckoo;
    case Layout::Exact:
      return Kind::Exact;
    default:
      return Kind::Bloom;
  }
}

uint64_t Shape::bytes() const {
  const auto in_words = [](uint64_t bits) { return (bits + 63) / 64 * 8; };
  switch (layout) {
    case Layout::Counting:
      return in_words(cells * 4);
    case Layout::Cuckoo:  // A spare word ends each segment, for the last slot's load.
      return segments() * (in_words(cells / segments() * k) + 8);
    case Layout::Exact:
      return FlatTable<Hash>::bytes_for(cells);
    default:
      return in_words(cells);
  }
}

uint32_t Shape::probes() const { return layout == Layout::Cuckoo ? 2 : k; }

uint64_t Shape::segments() const {
  return (cells / kBucketSlots + kSegmentBuckets - 1) / kSegmentBuckets;
}

Shape Shape::read(Reader& in) {
  Shape shape;
  in.into(shape.layout, shape.cells, shape.k, shape.salt);
  expect_stored(is_possible(shape), "a table of an unknown layout or an impossible size");
  return shape;
}

}  // namespace bloomgauge
