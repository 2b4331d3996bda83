#include "base/periodic.h"

#include <utility>

#include "base/log.h"

namespace bloomgauge {

Periodic::Periodic(Millis interval, std::function<void()> task)
    : thread_([this, interval, task = std::move(task)] { run(interval, task); }) {}

Periodic::~Periodic() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  wake();
  thread_.join();
}

void Periodic::wake() {
  {
    const MutexLock lock(mutex_);
    woken_ = true;
  }
  signal_.notify_one();
}

void Periodic::run(Millis interval, const std::function<void()>& task) {
  for (auto started = std::chrono::steady_clock::now();;) {
    {
      const MutexLock lock(mutex_);
      const auto due = started + std::chrono::milliseconds(interval);
      while (!woken_ && signal_.wait_until(mutex_, due) == std::cv_status::no_timeout) {
      }
      if (stopping_) return;
      woken_ = false;
    }
    started = std::chrono::steady_clock::now();
    log::any_failure_of(task);
  }
}

}  // namespace bloomgauge
