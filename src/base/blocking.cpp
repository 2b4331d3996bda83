#include "base/blocking.h"

#include <chrono>
#include <utility>

namespace bloomgauge {
namespace {

thread_local bool non_blocking = false;

template <class Lock>
void wait_for(Lock& lock) {
  // A batch holds a lock for less time than it takes to sleep and wake.
  constexpr std::chrono::microseconds kSpin{100};
  constexpr std::chrono::milliseconds kShortWait{3};
  if (lock.try_lock()) return;
  for (const auto end = std::chrono::steady_clock::now() + kSpin;
       std::chrono::steady_clock::now() < end;) {
    if (lock.try_lock()) return;
  }
  // The system clock, because ThreadSanitizer does not see waits on the steady one.
  if (lock.try_lock_until(std::chrono::system_clock::now() + kShortWait)) return;
  about_to_block();
  lock.lock();
}

}  // namespace

NonBlockingScope::NonBlockingScope() : outer_(std::exchange(non_blocking, true)) {}

NonBlockingScope::~NonBlockingScope() { non_blocking = outer_; }

void about_to_block() {
  if (non_blocking) throw WouldBlock();
}

template <class Lock>
void FairLock::acquire() {
  std::unique_lock turn(turnstile_, std::defer_lock);
  wait_for(turn);
  Lock held(lock_, std::defer_lock);
  wait_for(held);
  held.release();
}

void FairLock::lock() { acquire<std::unique_lock<std::shared_timed_mutex>>(); }

void FairLock::lock_shared() { acquire<std::shared_lock<std::shared_timed_mutex>>(); }

}  // namespace bloomgauge
