#include "cli/stop_signals.h"

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

namespace bloomgauge {

struct StopSignals::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  std::function<void()> clean_up;
  bool is_deferred = false;
  bool is_stopping = false;
};

void die_of(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  std::raise(signal);
  std::_Exit(128 + signal);  // The first process of a container outlives its own signal.
}

StopSignals::StopSignals(std::function<void()> clean_up) : shared_(std::make_shared<Shared>()) {
  shared_->clean_up = std::move(clean_up);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited {};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaddset(&signals, signal);  // As under nohup.
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, shared = shared_] {
    int signal = 0;
    sigwait(&signals, &signal);
    std::unique_lock lock(shared->mutex);
    shared->is_stopping = true;
    shared->changed.wait_for(lock, std::chrono::seconds(2), [&] { return !shared->is_deferred; });
    shared->clean_up();
    die_of(signal);
  }).detach();
}

StopSignals::~StopSignals() {
  const auto uninterrupted = defer();
  const std::lock_guard lock(shared_->mutex);
  std::exchange(shared_->clean_up, [] {})();
}

/// Once a signal has come, this never returns.
void StopSignals::take_turn() {
  std::unique_lock lock(shared_->mutex);
  shared_->changed.wait(lock, [this] { return !shared_->is_stopping; });
  shared_->is_deferred = true;
}

void StopSignals::end_turn() {
  const std::lock_guard lock(shared_->mutex);
  shared_->is_deferred = false;
  shared_->changed.notify_all();
}

}  // namespace bloomgauge
