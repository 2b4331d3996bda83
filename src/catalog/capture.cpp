#include "catalog/capture.h"

namespace bloomgauge {

Capture::Capture(Holder& holder, Budget& budget) : holder_(holder), memory_(budget) {
  const WriteLock lock(holder_.lock_);
  if (holder_.is_deleted_) throw no_such(holder_.name(), holder_.type());
  if (holder_.capture_ != nullptr) {
    throw Error(Fault::Conflict, "filter {} is already being rebuilt; wait for that to end",
                holder_.name());
  }
  holder_.capture_ = this;
}

Capture::~Capture() {
  const WriteLock lock(holder_.lock_);
  if (holder_.capture_ == this) holder_.capture_ = nullptr;
}

size_t Capture::size() const {
  const MutexLock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return entries_.size();
}

std::optional<Capture::Change> Capture::take(std::optional<Op> only) {
  constexpr size_t kMostAtOnce = 16384;
  const MutexLock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (entries_.empty() || (only && entries_.front().op != *only)) return std::nullopt;
  Change change{entries_.front().op, {}};
  while (!entries_.empty() && entries_.front().op == change.op &&
         change.hashes.size() < kMostAtOnce) {
    change.hashes.push_back(entries_.front().hash);
    entries_.pop_front();
  }
  memory_.settle(entries_.size() * kEntryBytes);
  return change;
}

void Capture::follow(Op op, Hashes hashes) noexcept {
  const MutexLock lock(mutex_);
  if (failure_) return;
  try {
    if (!memory_.try_grow(hashes.size() * kEntryBytes)) {
      throw Error(Fault::NoRoom,
                  "the writes to filter {} during its rebuild outgrew the memory budget, so the "
                  "rebuild changed nothing; raise --max-memory, or try at a quieter time",
                  holder_.name());
    }
    for (const Hash hash : hashes) entries_.push_back({hash, op});
  } catch (const std::exception&) {
    fail(std::current_exception());
  }
}

void Capture::abandon() {
  const MutexLock lock(mutex_);
  fail(std::make_exception_ptr(
      Error(Fault::Conflict,
            "filter {} was reset, imported over, merged into, moved, reloaded or deleted during "
            "the rebuild, so the rebuild changed nothing; try again",
            holder_.name())));
}

void Capture::fail(std::exception_ptr failure) {
  failure_ = std::move(failure);
  entries_.clear();
  memory_.settle(0);
}

}  // namespace bloomgauge
