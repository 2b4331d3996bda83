#include "engine/snapshot.h"

namespace bloomgauge {

Snapshot::Snapshot(Resource& resource, Sink sink) : resource_(resource), sink_(std::move(sink)) {
  const std::shared_lock lock(resource_.lock_);
  piece_.put(Op::Define);
  resource_.settings_.write(piece_);
  pieces_ = resource_.save(piece_);
  piece_.put(Op::Tallies);
  resource_.write_tallies(piece_);
  sink_(piece_.bytes());
  const std::lock_guard list_lock(resource_.snapshots_mutex_);
  resource_.snapshots_.push_back(this);
  resource_.has_snapshots_ = true;
}

bool Snapshot::step() {
  const std::shared_lock lock(resource_.lock_);
  throw_if_failed();
  piece_.clear();
  const bool more = pieces_(piece_);
  if (!more) piece_.put(Op::Complete);
  if (piece_.size() != 0) sink_(piece_.bytes());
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
