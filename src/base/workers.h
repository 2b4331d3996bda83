#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <string>

#include "base/mutex.h"

namespace bloomgauge {

/// Threads for jobs that may block. They start as they are needed and end when long idle.
///
/// Each job joins a named lane, and only a few jobs of one lane run at once. So when one lane's
/// jobs all stall, they queue behind each other and leave the threads to the other lanes.
class Workers {
 public:
  static constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();
  using Job = std::function<void()>;

  explicit Workers(size_t most_threads = kUnlimited, size_t lane_width = kUnlimited)
      : most_threads_(most_threads), lane_width_(lane_width) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  /// Waits for every job to finish.
  ~Workers();

  /// What `job` throws is logged. Throws, with the job not taken, if the system refuses a thread.
  void submit(Job job, const std::string& lane = "") EXCLUDES(mutex_);
  /// The same, but drops the job and returns false if its lane is full. It is for work that recurs,
  /// which must not pile up behind a stall.
  bool offer(Job job, const std::string& lane = "") EXCLUDES(mutex_);
  /// Returns once no job is running or queued.
  void wait_until_idle() EXCLUDES(mutex_);

 private:
  struct Lane {
    size_t admitted = 0;  // Running, or in `runnable_`.
    std::deque<Job> waiting;
  };
  using Lanes = std::map<std::string, Lane>;

  Lane* find_full(const std::string& lane) REQUIRES(mutex_);
  void admit(Job job, const std::string& lane) REQUIRES(mutex_);
  void run();

  const size_t most_threads_;
  const size_t lane_width_;
  Mutex mutex_;
  std::condition_variable_any signal_;
  std::condition_variable_any idle_;
  Lanes lanes_ GUARDED_BY(mutex_);
  std::deque<std::pair<Job, Lanes::iterator>> runnable_ GUARDED_BY(mutex_);
  size_t threads_ GUARDED_BY(mutex_) = 0;
  size_t busy_threads_ GUARDED_BY(mutex_) = 0;
  bool stopping_ GUARDED_BY(mutex_) = false;
};

}  // namespace bloomgauge
