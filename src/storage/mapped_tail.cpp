#include "storage/mapped_tail.h"

#include "base/error.h"
#include "base/units.h"
#include "storage/format.h"

namespace bloomgauge {
namespace {

constexpr uint64_t kTailStep = 256 * kKiB;
/// After this many records in a row that are well short of a step, more are likely to follow.
constexpr uint64_t kBusyRecords = 256;
/// For a longer record, the faults on the mapped pages can cost more than one write.
constexpr uint64_t kLongestCopiedRecord = kKiB;

}  // namespace

bool MappedTail::take(const File& file, uint64_t offset, std::string_view record) try {
  records_ = record.size() < kTailStep / 8 ? records_ + 1 : 0;
  if (records_ < kBusyRecords) return false;
  if (offset + format::kFrameBytes + record.size() > end_) lengthen(file, offset);
  return record.size() <= kLongestCopiedRecord && copy(file, offset, record);
} catch (const Error&) {
  records_ = 0;
  return false;
}

/// The zeros are really written, so that a full disk refuses them here, and not at a page's fault.
void MappedTail::lengthen(const File& file, uint64_t offset) {
  static const std::string kZeros(2 * kTailStep, '\0');
  const uint64_t start = std::max(offset, end_);
  const uint64_t end = ((offset + kTailStep / 4) / kTailStep + 1) * kTailStep;
  mapping_.reset();
  end_ = start;  // If the write fails, part of it may still need to be cut off.
  file.write_at(start, std::string_view(kZeros).substr(0, end - start));
  end_ = end;
}

bool MappedTail::copy(const File& file, uint64_t offset, std::string_view record) {
  if (!mapping_) {
    // If another program has cut the file, a mapping of it would end before the zeros should.
    if (file.size() < end_) return false;
    mapped_from_ = offset / kTailStep * kTailStep;
    mapping_.emplace(file, exact::Mapping::Mode::Write, mapped_from_);
  }
  const exact::Mapping::Access access;
  format::Frame(record, offset).copy_with(record, &mapping_->writable()[offset - mapped_from_]);
  if (access.has_failed()) mapping_.reset();
  return mapping_.has_value();
}

void MappedTail::rest() {
  mapping_.reset();
  records_ = 0;
}

void MappedTail::close() {
  rest();
  end_ = 0;
}

}  // namespace bloomgauge
