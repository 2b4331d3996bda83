#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/pages.h"
#include "http/connection.h"
#include "http/worker_pool.h"

namespace bloomgauge {

/// Milliseconds on a clock that never steps.
Millis steady_now();

/// One thread that serves many connections through epoll, and hands what would block to workers.
class EventLoop {
 public:
  struct Workers {
    WorkerPool general;
    WorkerPool monitoring;
  };

  EventLoop(Workers& workers, std::function<void(const Connection&)> on_close);
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  /// Call `stop` first, and let the workers finish.
  ~EventLoop() { stop(); }

  // From any thread.
  void adopt(std::unique_ptr<Connection> connection);
  /// Advances the connections that wait for their clients, so that idle ones notice a wind-down.
  void wake_all();
  void stop();

 private:
  struct Client {
    std::unique_ptr<Connection> connection;
    Connection::Need waiting_for = Connection::Need::Nothing;
  };

  void post(std::function<void()> task);
  void run();
  void run_tasks();
  void take_turns();
  void advance(Client& client);
  void close(Client& client);
  void drop_overdue();

  Workers& workers_;
  std::function<void(const Connection&)> on_close_;
  Descriptor epoll_;
  Descriptor wakeup_;
  Pages scratch_;
  std::unordered_map<int, Client> clients_;
  std::vector<Client*> turns_;
  std::chrono::steady_clock::time_point turns_due_;
  Millis now_ = 0;
  bool stopping_ = false;

  std::mutex tasks_mutex_;
  std::vector<std::function<void()>> tasks_;
  std::thread thread_;
};

}  // namespace bloomgauge
