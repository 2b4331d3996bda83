#include "redis/client/io_thread.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace bloomgauge::redis {
namespace {

thread_local const IoThread* current = nullptr;

void require_system(bool succeeded) {
  if (succeeded) return;
  throw Error(Fault::Unavailable, "cannot wait for Redis: {}", system_error_text());
}

void run_and_clear(std::vector<IoThread::Task>& tasks) {
  for (const IoThread::Task& task : tasks) {
    try {
      task();
    } catch (const std::exception& error) {
      log::error("redis_task_failed", {{"reason", error.what()}});
    }
  }
  tasks.clear();
}

}  // namespace

void IoThread::start() {
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  wakeup_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  // Edge-triggered, so that the counter never has to be read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = nullptr}};
  require_system(epoll_ && wakeup_ &&
                 epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wakeup_.get(), &event) == 0);
  thread_ = std::thread([this] { run(); });
  has_started_ = true;
}

void IoThread::post(Task task) {
  MutexLock lock(mutex_);
  if (!has_started_) start();
  posted_.push_back(std::move(task));
  const bool must_wake = std::exchange(is_asleep_, false);
  lock.unlock();
  if (must_wake) eventfd_write(wakeup_.get(), 1);
}

bool IoThread::is_current() const { return current == this; }

void IoThread::stop(Task last) {
  if (!thread_.joinable()) return;
  post([this, task = std::move(last)] {
    is_stopping_ = true;
    task();
  });
  thread_.join();
}

void IoThread::watch(int socket, Listener& listener, bool wants_to_write) {
  epoll_event event{.events = wants_to_write ? EPOLLIN | EPOLLOUT : EPOLLIN,
                    .data = {.ptr = &listener}};
  require_system(epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, socket, &event) == 0 ||
                 epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event) == 0);
}

void IoThread::unwatch(int socket) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr); }

void IoThread::run() {
  current = this;
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  while (!is_stopping_) {
    serve_sockets();
    run_timers();
    run_posted();
    running_.swap(deferred_);
    run_and_clear(running_);
  }
  run_posted();
}

void IoThread::serve_sockets() {
  Millis patience = kHour;
  if (!timers_.empty()) {
    const auto left = timers_.begin()->first - from_now();
    patience =
        std::clamp<Millis>(std::chrono::ceil<std::chrono::milliseconds>(left).count(), 0, patience);
  }
  {
    const MutexLock lock(mutex_);
    if (!posted_.empty() || !deferred_.empty()) patience = 0;
    is_asleep_ = patience != 0;
  }
  std::array<epoll_event, 64> events;
  int count = 0;
  // After the process was paused, the replies that came meanwhile must be seen before the timers.
  while ((count = epoll_wait(epoll_.get(), events.data(), events.size(),
                             static_cast<int>(patience))) < 0 &&
         errno == EINTR) {
    patience = 0;
  }
  {
    const MutexLock lock(mutex_);
    is_asleep_ = false;
  }
  for (int i = 0; i < count; ++i) {
    if (auto* listener = static_cast<Listener*>(events[i].data.ptr)) listener->on_ready();
  }
}

void IoThread::run_timers() {
  const Instant now = from_now();
  while (!timers_.empty() && timers_.begin()->first <= now) {
    Timer& timer = *timers_.begin()->second;
    timer.cancel();
    timer.task_();
  }
}

void IoThread::run_posted() {
  // Tasks that tasks post join this turn, but not without end, which would starve the sockets.
  constexpr int kMostPasses = 8;
  for (int pass = 0; pass < kMostPasses; ++pass) {
    {
      const MutexLock lock(mutex_);
      running_.swap(posted_);
    }
    if (running_.empty()) return;
    run_and_clear(running_);
  }
}

}  // namespace bloomgauge::redis
