#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/file.h"
#include "base/mutex.h"
#include "base/workers.h"

namespace bloomgauge::redis {

using Instant = std::chrono::steady_clock::time_point;

/// The moment that is `offset` from now.
inline Instant from_now(Millis offset = 0) {
  return std::chrono::steady_clock::now() + std::chrono::milliseconds(offset);
}

/// A thread around epoll, which starts with the first task. Each turn serves the ready sockets, the
/// due timers, the posted tasks and last the deferred ones. Only `post`, `is_current` and `stop`
/// may be called from other threads.
class IoThread {
 public:
  using Task = std::function<void()>;
  class Timer;

  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_ready() = 0;
  };

  IoThread() = default;
  ~IoThread() {
    stop([] {});
  }

  /// Throws only if the thread cannot be started. What a task throws is logged.
  void post(Task task) EXCLUDES(mutex_);
  bool is_current() const;
  /// If the thread has started, runs `last` and the tasks that it posts, and ends the thread.
  void stop(Task last) EXCLUDES(mutex_);

  /// Runs `task` at the end of this turn, so that all that is sent in a turn shares one write.
  void defer(Task task) { deferred_.push_back(std::move(task)); }
  /// Runs a job that may block on another thread. Jobs of one lane run one at a time.
  void offload(Task job, const std::string& lane) { workers_.submit(std::move(job), lane); }
  /// Tells `listener` whenever the socket is readable, or writable if asked, until it is closed.
  /// The listener must live until the posted tasks of that turn run. Throws if epoll refuses.
  void watch(int socket, Listener& listener, bool wants_to_write);
  void unwatch(int socket);

 private:
  using Timers = std::multimap<Instant, Timer*>;

  void start() REQUIRES(mutex_);
  void run();
  void serve_sockets() EXCLUDES(mutex_);
  void run_timers();
  void run_posted() EXCLUDES(mutex_);

  Descriptor epoll_;
  Descriptor wakeup_;
  Timers timers_;
  std::vector<Task> deferred_;
  std::vector<Task> running_;
  bool is_stopping_ = false;

  Mutex mutex_;
  std::vector<Task> posted_ GUARDED_BY(mutex_);
  bool has_started_ GUARDED_BY(mutex_) = false;
  bool is_asleep_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
  Workers workers_{Workers::kUnlimited, 1};  ///< Last, since its jobs post until they end.
};

/// Runs a task on the I/O thread once for each time it is set, unless it is destroyed first.
class IoThread::Timer {
 public:
  Timer(IoThread& io, Task task) : io_(io), task_(std::move(task)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  void set(Instant due) {
    cancel();
    entry_ = io_.timers_.emplace(due, this);
  }
  void cancel() {
    if (entry_) io_.timers_.erase(*entry_);
    entry_.reset();
  }
  bool is_set() const { return entry_.has_value(); }

 private:
  friend IoThread;

  IoThread& io_;
  Task task_;
  std::optional<Timers::iterator> entry_;
};

}  // namespace bloomgauge::redis
