#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "base/clock.h"
#include "base/mutex.h"

namespace bloomgauge {

/// Runs a task on its own thread, once an interval and whenever woken, until destroyed. What the
/// task throws is logged. Declare it after the members that the task uses.
class Periodic {
 public:
  Periodic(Millis interval, std::function<void()> task);
  Periodic(const Periodic&) = delete;
  Periodic& operator=(const Periodic&) = delete;
  ~Periodic();

  void wake();

 private:
  void run(Millis interval, const std::function<void()>& task);

  Mutex mutex_;
  std::condition_variable_any signal_;
  bool woken_ GUARDED_BY(mutex_) = false;
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace bloomgauge
