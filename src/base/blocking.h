#pragma once

#include <mutex>
#include <shared_mutex>

namespace bloomgauge {

/// Thrown on an event loop by work that would keep its other clients waiting. The request is run
/// again from the start on a worker thread, so nothing may have been changed yet.
struct WouldBlock {};

/// While one lives, this thread throws WouldBlock rather than wait.
class NonBlockingScope {
 public:
  NonBlockingScope();
  NonBlockingScope(const NonBlockingScope&) = delete;
  NonBlockingScope& operator=(const NonBlockingScope&) = delete;
  ~NonBlockingScope();

 private:
  bool outer_;
};

/// Call before disk, network or long work, and before changing anything.
void about_to_block();

/// A readers-writer lock that starves neither side. A long wait counts as blocking.
class FairLock {
 public:
  void lock();
  void unlock() { lock_.unlock(); }
  void lock_shared();
  void unlock_shared() { lock_.unlock_shared(); }

 private:
  template <class Lock>
  void acquire();

  std::timed_mutex turnstile_;  // Held while waiting for lock_, so that no one jumps the queue.
  std::shared_timed_mutex lock_;
};

}  // namespace bloomgauge
