#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/clock.h"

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

  std::mutex mutex_;
  std::condition_variable signal_;
  bool woken_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace bloomgauge
