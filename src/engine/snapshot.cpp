#include "engine/snapshot.h"

#include "base/units.h"

namespace bloomgauge {

Snapshot::Snapshot(Resource& resource, const Sink& sink, const Sink& piece_sink)
    : resource_(resource), sink_(sink), piece_sink_(piece_sink ? piece_sink : sink) {
  // The first record holds the shadows, so its pages are faulted in before writes must wait.
  if (piece_sink) piece_.extend(std::min(resource_.memory_bytes() / 16, 12 * kMiB));
  piece_.clear();
  const std::shared_lock lock(resource_.lock_);
  piece_.put(Op::Define);
  resource_.settings_.write(piece_);
  pieces_ = resource_.save(piece_);
  piece_.put(Op::Tallies);
  resource_.write_tallies(piece_);
  piece_sink_(piece_.bytes());
  const std::lock_guard list_lock(resource_.snapshots_mutex_);
  resource_.snapshots_.push_back(this);
  resource_.has_snapshots_ = true;
}

bool Snapshot::step() {
  piece_.clear(kMiB);
  const std::shared_lock lock(resource_.lock_);
  throw_if_failed();
  const bool more = pieces_(piece_);
  if (!more) piece_.put(Op::Complete);
  if (piece_.size() != 0) piece_sink_(piece_.bytes());
  return more;
}

void Snapshot::finish(const std::function<void()>& last) {
  const std::lock_guard lock(resource_.lock_);
  throw_if_failed();
  if (resource_.replaced_) throw Replaced();
  last();
  detach();
}

void Snapshot::follow(std::string_view record) noexcept {
  try {
    if (!failure_) sink_(record);
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void Snapshot::throw_if_failed() const {
  if (failure_) std::rethrow_exception(failure_);
}

void Snapshot::detach() {
  const std::lock_guard lock(resource_.snapshots_mutex_);
  std::erase(resource_.snapshots_, this);
  resource_.has_snapshots_ = !resource_.snapshots_.empty();
}

}  // namespace bloomgauge
