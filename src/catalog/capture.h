#pragma once

#include <deque>
#include <exception>
#include <optional>
#include <vector>

#include "catalog/holder.h"

namespace bloomgauge {

/// Queues the adds and removes that a filter applies, in their order, at the cost of a budget. If
/// it cannot keep them all, it fails, and never the write that it was following. Thread-safe.
class Capture final : public KeySink {
 public:
  /// Keys that were all added, or all removed.
  struct Change {
    Op op;
    std::vector<Hash> hashes;
  };

  /// `holder` must outlive it. Throws if that already has one.
  Capture(Holder& holder, Budget& budget);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() override;

  /// The keys in the queue. Throws if it has failed.
  size_t size() const EXCLUDES(mutex_);
  /// The oldest keys in the queue. Empty if there are none, or if they are not for `only`.
  std::optional<Change> take(std::optional<Op> only) EXCLUDES(mutex_);

  // The holder calls these two under its lock.
  void follow(Op op, Hashes hashes) noexcept override EXCLUDES(mutex_);
  /// The filter has come to have keys, or writers, that this cannot know of.
  void abandon() EXCLUDES(mutex_);

 private:
  struct Entry {
    Hash hash;
    Op op;
  };
  static constexpr uint64_t kEntryBytes = sizeof(Entry) + 1;

  void fail(std::exception_ptr failure) REQUIRES(mutex_);

  Holder& holder_;
  mutable Mutex mutex_;
  std::deque<Entry> entries_ GUARDED_BY(mutex_);
  Reservation memory_ GUARDED_BY(mutex_);
  std::exception_ptr failure_ GUARDED_BY(mutex_);
};

}  // namespace bloomgauge
