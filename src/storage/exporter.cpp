#include "storage/exporter.h"

#include "base/units.h"
#include "storage/format.h"

namespace bloomgauge {

Exporter::Exporter(std::shared_ptr<Resource> resource, Budget& buffers)
    : resource_(std::move(resource)),
      pending_(format::header(0)),
      pending_memory_(buffers),
      offset_(format::kHeaderBytes),
      snapshot_(*resource_, [this](std::string_view record) { append(record); }) {}

void Exporter::append(std::string_view record) {
  const std::lock_guard lock(mutex_);
  // Stalled readers may not take all the memory from other requests, alone or together.
  const uint64_t limit = pending_memory_.budget().limit();
  if (pending_.size() > limit / 8 || !pending_memory_.try_grow(record.size() * 2, limit / 16)) {
    throw Error(Fault::Unavailable, "the export of {} fell {} behind its writes; try again",
                resource_->name(), format_size(pending_.size()));
  }
  pending_ += format::Frame(record, offset_).bytes();
  pending_ += record;
  offset_ += format::kFrameBytes + record.size();
}

bool Exporter::read(std::string& out) {
  const bool more = snapshot_.step();
  if (!more) snapshot_.finish([] {});
  const std::lock_guard lock(mutex_);
  out += std::exchange(pending_, {});
  pending_memory_.settle(0);
  return more;
}

}  // namespace bloomgauge
