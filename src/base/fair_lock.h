#pragma once

#include <atomic>
#include <shared_mutex>

#include "base/mutex.h"

namespace bloomgauge {

/// How long a caller can wait. An event loop's patience is Brief, which is 3 ms for a lock and
/// nothing for a sync or the network. A worker's is Unlimited.
enum class Patience { Brief, Unlimited };

/// A readers-writer lock that starves neither side.
class CAPABILITY FairLock {
 public:
  // Each fails only if the patience is Brief.
  [[nodiscard]] bool try_lock(Patience patience) TRY_ACQUIRE(true);
  [[nodiscard]] bool try_lock_shared(Patience patience) TRY_ACQUIRE_SHARED(true);

  void unlock() RELEASE() { lock_.unlock(); }
  void unlock_shared() RELEASE() { lock_.unlock_shared(); }

 private:
  template <class Lock>
  bool acquire(Patience patience);
  template <class Lock>
  bool wait_for(Lock& lock, Patience patience);

  std::timed_mutex turnstile_;  // Held while waiting for lock_, so that no one jumps the queue.
  std::shared_timed_mutex lock_;
  std::atomic<int> stalled_{0};  // The threads that have already waited longer than Brief allows.
};

/// Holds a FairLock exclusively until the end of the scope.
class SCOPED_CAPABILITY WriteLock {
 public:
  explicit WriteLock(FairLock& lock) ACQUIRE(lock) : lock_(lock) {
    std::ignore = lock.try_lock(Patience::Unlimited);
  }
  WriteLock(FairLock& lock, std::adopt_lock_t /*tag*/) REQUIRES(lock) : lock_(lock) {}
  WriteLock(const WriteLock&) = delete;
  WriteLock& operator=(const WriteLock&) = delete;
  ~WriteLock() RELEASE() { lock_.unlock(); }

 private:
  FairLock& lock_;
};

/// Holds a FairLock beside other readers until the end of the scope.
class SCOPED_CAPABILITY ReadLock {
 public:
  explicit ReadLock(FairLock& lock) ACQUIRE_SHARED(lock) : lock_(lock) {
    std::ignore = lock.try_lock_shared(Patience::Unlimited);
  }
  ReadLock(FairLock& lock, std::adopt_lock_t /*tag*/) REQUIRES_SHARED(lock) : lock_(lock) {}
  ReadLock(const ReadLock&) = delete;
  ReadLock& operator=(const ReadLock&) = delete;
  ~ReadLock() RELEASE() { lock_.unlock_shared(); }

 private:
  FairLock& lock_;
};

}  // namespace bloomgauge
