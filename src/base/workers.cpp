#include "base/workers.h"

#include <chrono>
#include <thread>
#include <utility>

#include "base/log.h"

namespace bloomgauge {

Workers::~Workers() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  signal_.notify_all();
  while (threads_ != 0) signal_.wait(mutex_);
}

void Workers::submit(Job job, const std::string& lane) {
  MutexLock lock(mutex_);
  if (Lane* const full = find_full(lane)) return full->waiting.push_back(std::move(job));
  admit(std::move(job), lane);
  lock.unlock();
  signal_.notify_one();
}

bool Workers::offer(Job job, const std::string& lane) {
  const MutexLock lock(mutex_);
  if (find_full(lane) != nullptr) return false;
  admit(std::move(job), lane);
  signal_.notify_one();
  return true;
}

void Workers::wait_until_idle() {
  const MutexLock lock(mutex_);
  while (!lanes_.empty()) idle_.wait(mutex_);
}

Workers::Lane* Workers::find_full(const std::string& lane) {
  const auto found = lanes_.find(lane);
  return found != lanes_.end() && found->second.admitted == lane_width_ ? &found->second : nullptr;
}

void Workers::admit(Job job, const std::string& lane) {
  if (busy_threads_ + runnable_.size() >= threads_ && threads_ < most_threads_) {
    std::thread([this] { run(); }).detach();
    ++threads_;
  }
  const auto joined = lanes_.try_emplace(lane).first;
  ++joined->second.admitted;
  runnable_.emplace_back(std::move(job), joined);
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
    log::any_failure_of(std::exchange(job, nullptr));
    mutex_.lock();
    --busy_threads_;
    long_idle = false;
    if (auto& waiting = lane->second.waiting; !waiting.empty()) {
      runnable_.emplace_back(std::move(waiting.front()), lane);
      waiting.pop_front();
    } else if (--lane->second.admitted == 0) {
      lanes_.erase(lane);
      if (lanes_.empty()) idle_.notify_all();
    }
  }
  --threads_;
  if (stopping_) signal_.notify_all();
}

}  // namespace bloomgauge
