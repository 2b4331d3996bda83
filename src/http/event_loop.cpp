#include "http/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>

namespace bloomgauge {
namespace {

using Need = Connection::Need;

/// The longest that a reply is held back for the sake of sending it with others.
constexpr std::chrono::microseconds kLongestTurn{250};
/// Nor is it held while this few clients are left to read: their next requests must be on the way
/// before the loop runs out of work.
constexpr int kWorkInHand = 4;
constexpr size_t kScratchBytes = 192 * kKiB;

bool is_polled(Need need) { return need == Need::Readable || need == Need::Writable; }

}  // namespace

Millis steady_now() {
  const auto since_boot = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(since_boot).count();
}

EventLoop::EventLoop(Workers& workers, std::function<void(const Connection&)> on_close)
    : workers_(workers),
      on_close_(std::move(on_close)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wakeup_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)),
      scratch_(kScratchBytes + kBodyPadding) {
  epoll_event event{.events = EPOLLIN};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wakeup_.get(), &event) != 0) {
    throw Error(Fault::Internal, "cannot start an event loop: {}", system_error_text());
  }
  thread_ = std::thread([this] { run(); });
}

void EventLoop::post(std::function<void()> task) {
  const std::lock_guard lock(tasks_mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) eventfd_write(wakeup_.get(), 1);
}

void EventLoop::adopt(std::unique_ptr<Connection> connection) {
  post([this, owner = std::make_shared<std::unique_ptr<Connection>>(std::move(connection))] {
    Client& client = clients_[(*owner)->descriptor()];
    client.connection = std::move(*owner);
    advance(client);
  });
}

void EventLoop::wake_all() {
  post([this] {
    for (auto next = clients_.begin(); next != clients_.end();) {
      Client& client = (next++)->second;
      if (is_polled(client.waiting_for)) advance(client);
    }
  });
}

void EventLoop::stop() {
  if (!thread_.joinable()) return;
  post([this] { stopping_ = true; });
  thread_.join();
}

/// Short requests are read in a row, answered in a row and sent in a row. That wakes their clients
/// less often, and keeps the kernel's code and ours from pushing each other out of the caches.
void EventLoop::run() {
  std::array<epoll_event, 256> events{};
  Millis next_check = 0;
  while (!stopping_) {
    const int count =
        epoll_wait(epoll_.get(), events.data(), events.size(), clients_.empty() ? -1 : 500);
    now_ = steady_now();
    for (int i = 0; i < count && count > kWorkInHand; ++i) {
      if (const auto* client = static_cast<Client*>(events[static_cast<size_t>(i)].data.ptr))
        client->connection->read_ahead(now_);
    }
    bool has_tasks = false;
    for (int i = 0; i < count; ++i) {
      if (auto* client = static_cast<Client*>(events[static_cast<size_t>(i)].data.ptr)) {
        advance(*client);
        if (count - i <= kWorkInHand ||
            (!turns_.empty() && std::chrono::steady_clock::now() > turns_due_))
          take_turns();
      } else {
        has_tasks = true;
      }
    }
    take_turns();
    // Only now, since these can close a client that `events` still points to.
    if (has_tasks) run_tasks();
    if (now_ >= next_check) {
      drop_overdue();
      next_check = now_ + 500;
    }
  }
}

void EventLoop::run_tasks() {
  std::unique_lock lock(tasks_mutex_);
  eventfd_t ignored = 0;
  eventfd_read(wakeup_.get(), &ignored);
  const auto tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (const auto& task : tasks) {
    task();
    take_turns();
  }
}

void EventLoop::take_turns() {
  // NOLINTNEXTLINE(modernize-loop-convert): a client may join the end again.
  for (size_t i = 0; i < turns_.size(); ++i) advance(*turns_[i]);
  turns_.clear();
}

void EventLoop::advance(Client& client) {
  Connection& connection = *client.connection;
  const Need need = connection.advance({scratch_.data(), kScratchBytes}, now_);
  if (need == Need::Nothing) return close(client);
  if (need == Need::Turn) {
    if (turns_.empty()) turns_due_ = std::chrono::steady_clock::now() + kLongestTurn;
    return turns_.push_back(&client);
  }
  const Need before = std::exchange(client.waiting_for, need);
  if (need != before && (is_polled(need) || is_polled(before))) {
    epoll_event event{.events = need == Need::Writable ? EPOLLOUT : EPOLLIN, .data = {&client}};
    int operation = is_polled(before) ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (!is_polled(need)) operation = EPOLL_CTL_DEL;
    if (epoll_ctl(epoll_.get(), operation, connection.descriptor(), &event) != 0)
      return close(client);
  }
  if (need == Need::Worker) {
    (connection.work_is_monitoring() ? workers_.monitoring : workers_.general)
        .submit([this, &client] {
          client.connection->work();
          post([this, &client] { advance(client); });
        });
  }
}

void EventLoop::close(Client& client) {
  const std::unique_ptr<Connection> connection = std::move(client.connection);
  clients_.erase(connection->descriptor());
  on_close_(*connection);
}

void EventLoop::drop_overdue() {
  for (auto next = clients_.begin(); next != clients_.end();) {
    Client& client = (next++)->second;
    if (is_polled(client.waiting_for) && client.connection->is_overdue(now_)) {
      client.connection->time_out();
      close(client);
    }
  }
}

}  // namespace bloomgauge
