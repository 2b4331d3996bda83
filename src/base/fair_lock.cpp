#include "base/fair_lock.h"

#include <chrono>

namespace bloomgauge {

template <class Lock>
bool FairLock::wait_for(Lock& lock, Patience patience) {
  // It spins first, because a batch holds the lock for less time than it takes to sleep and wake.
  constexpr std::chrono::microseconds kSpin{100};
  constexpr std::chrono::milliseconds kBriefWait{3};
  if (lock.try_lock()) return true;
  // Once a thread has waited too long, Brief callers fail at once. Otherwise each request for a
  // stalled filter would cost its event loop the whole 3 ms.
  if (stalled_ == 0) {
    for (const auto end = std::chrono::steady_clock::now() + kSpin;
         std::chrono::steady_clock::now() < end;) {
      if (lock.try_lock()) return true;
    }
    // This uses the system clock because ThreadSanitizer does not see waits on the steady one.
    if (lock.try_lock_until(std::chrono::system_clock::now() + kBriefWait)) return true;
    if (patience == Patience::Brief) return false;
    ++stalled_;
    lock.lock();
    --stalled_;
    return true;
  }
  if (patience == Patience::Unlimited) lock.lock();
  return lock.owns_lock();
}

template <class Lock>
bool FairLock::acquire(Patience patience) {
  std::unique_lock turn(turnstile_, std::defer_lock);
  Lock held(lock_, std::defer_lock);
  if (!wait_for(turn, patience) || !wait_for(held, patience)) return false;
  held.release();
  return true;
}

bool FairLock::try_lock(Patience patience) {
  return acquire<std::unique_lock<std::shared_timed_mutex>>(patience);
}

bool FairLock::try_lock_shared(Patience patience) {
  return acquire<std::shared_lock<std::shared_timed_mutex>>(patience);
}

}  // namespace bloomgauge
