#include "storage/exporter.h"

#include "base/units.h"
#include "storage/format.h"

namespace bloomgauge {

Exporter::Exporter(std::shared_ptr<Holder> holder, Budget& buffers)
    : holder_(std::move(holder)),
      pending_(format::header(0)),
      memory_(buffers),
      offset_(format::kHeaderBytes),
      snapshot_(*holder_, [this](std::string_view record) { append(record); }) {}

void Exporter::append(std::string_view record) {
  const MutexLock lock(mutex_);
  // Stalled readers may not take all the memory from other requests, alone or together.
  const uint64_t limit = memory_.budget().limit();
  if (pending_.size() > limit / 8 || !memory_.try_grow(record.size() * 2, limit / 16)) {
    throw Error(Fault::Unavailable, "the export of {} fell {} behind its writes; try again",
                holder_->name(), format_size(pending_.size()));
  }
  pending_ += format::Frame(record, offset_).bytes();
  pending_ += record;
  offset_ += format::kFrameBytes + record.size();
}

void Exporter::take_pending() {
  const MutexLock lock(mutex_);
  if (yielded_.empty()) yielded_.swap(pending_);
  yielded_ += std::exchange(pending_, {});
  // The piece counts twice, because it is copied to be sent and a slow reader keeps both alive.
  memory_.settle(yielded_.size() * 2);
}

Exporter::Piece Exporter::step() {
  std::string().swap(yielded_);
  const bool more = snapshot_.step();
  take_pending();
  return {yielded_, !more};
}

void Exporter::finish(const std::function<void(std::string_view rest)>& last) {
  snapshot_.finish([&] {
    yielded_.clear();
    take_pending();
    last(yielded_);
  });
}

Exporter::Piece Exporter::read() {
  if (const Piece piece = step(); !piece.is_last) return piece;
  snapshot_.finish([this] { take_pending(); });
  return {yielded_, true};
}

}  // namespace bloomgauge
