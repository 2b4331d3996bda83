#include "base/workers.h"

#include <chrono>
#include <thread>
#include <utility>

namespace bloomgauge {

Workers::~Workers() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  signal_.notify_all();
  while (threads_ != 0) signal_.wait(mutex_);
}

void Workers::submit(Job job, const std::string& lane) {
  MutexLock lock(mutex_);
  if (const auto full = lanes_.find(lane);
      full != lanes_.end() && full->second.admitted == lane_width_) {
    return full->second.waiting.push_back(std::move(job));
  }
  if (busy_threads_ + runnable_.size() >= threads_ && threads_ < most_threads_) {
    std::thread([this] { run(); }).detach();
    ++threads_;
  }
  const auto joined = lanes_.try_emplace(lane).first;
  ++joined->second.admitted;
  runnable_.emplace_back(std::move(job), joined);
  lock.unlock();
  signal_.notify_one();
}

void Workers::run() {
  constexpr std::chrono::seconds kLongestIdle{10};
  const MutexLock lock(mutex_);
  for (bool long_idle = false; !runnable_.empty() || !(stopping_ || long_idle);) {
    if (runnable_.empty()) {
      long_idle = signal_.wait_for(mutex_, kLongestIdle) == std::cv_status::timeout;
      continue;
    }
    auto [job, lane] = std::move(runnable_.front());
    runnable_.pop_front();
    ++busy_threads_;
    mutex_.unlock();
    std::exchange(job, nullptr)();
    mutex_.lock();
    --busy_threads_;
    long_idle = false;
    if (auto& waiting = lane->second.waiting; !waiting.empty()) {
      runnable_.emplace_back(std::move(waiting.front()), lane);
      waiting.pop_front();
    } else if (--lane->second.admitted == 0) {
      lanes_.erase(lane);
    }
  }
  --threads_;
  if (stopping_) signal_.notify_all();
}

}  // namespace bloomgauge
