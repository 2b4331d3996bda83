#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "base/mutex.h"

namespace bloomgauge {

/// Tasks that are put off until a thread has dealt with the requests that it has in hand. Waking
/// another thread, or going to the store, is then done once for all of them. Thread-safe.
class Deferred {
 public:
  using Task = std::function<void()>;

  /// While it lasts, `defer` on this thread adds to `tasks`. Its end runs those that are left.
  class Scope {
   public:
    explicit Scope(Deferred& tasks);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Deferred& tasks_;
    Deferred* const outer_;
  };

  /// Outside any Scope, this runs the task at once. The task must not block.
  static void defer(Task task);

  bool is_empty() const { return is_empty_; }
  /// What a task throws is logged.
  void run() EXCLUDES(mutex_);

 private:
  Mutex mutex_;
  std::vector<Task> tasks_ GUARDED_BY(mutex_);
  std::atomic<bool> is_empty_{true};
};

}  // namespace bloomgauge
