#include "server/transport/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <cassert>
#include <thread>

#include "base/log.h"

namespace bloomgauge {
namespace {

using Need = Connection::Need;
using std::chrono::steady_clock;

/// The longest that a response is held back for the sake of sending it with others.
constexpr std::chrono::microseconds kLongestTurn{250};
/// Responses are not held once fewer clients than this are left to read, so that their next
/// requests are on the way before the loop runs out of work.
constexpr size_t kWorkInHand = 2;
constexpr std::chrono::milliseconds kLongestStall{10};
constexpr Millis kOverdueCheckInterval = 500;

}  // namespace

EventLoop::EventLoop(std::function<void(const Connection&)> on_close)
    : on_close_(std::move(on_close)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wakeup_(std::make_shared<Wakeup>()) {
  wakeup_->event = Descriptor(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  epoll_event event{.events = EPOLLIN};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wakeup_->event.get(), &event) != 0) {
    throw Error(Fault::Internal, "cannot start an event loop: {}", system_error_text());
  }
  threads_.submit([this] { run(); });
  threads_.submit([this] { stand_by(); });
}

EventLoop::~EventLoop() {
  stopping_ = true;
  watched_ = true;
  watched_.notify_one();
  wake_all();
}

template <class Change>
void EventLoop::post(Change change) {
  // Once the mail is there, the loop may read it and be destroyed.
  Deferred::Task wake = [wakeup = wakeup_] {
    if (!wakeup->is_signalled.exchange(true)) eventfd_write(wakeup->event.get(), 1);
  };
  MutexLock lock(mail_mutex_);
  change(mail_);
  lock.unlock();
  Deferred::defer(std::move(wake));
}

void EventLoop::adopt(std::unique_ptr<Connection> connection) {
  post([&](Mail& mail) { mail.adopted.push_back(std::move(connection)); });
}

void EventLoop::wake_all() {
  post([](Mail& mail) { mail.wakes_all = true; });
}

void EventLoop::resume(Client& client) {
  post([&](Mail& mail) { mail.resumed.push_back(&client); });
}

void EventLoop::run() {
  const Deferred::Scope scope(deferred_);
  while (!stopping_) {
    if (ready_.empty() && turns_.empty()) {
      find_work();
    } else if (!advance(take_next())) {
      return;
    }
  }
}

void EventLoop::stand_by() {
  while (!stopping_) {
    watched_.wait(false);
    uint64_t before = progress_;
    std::this_thread::sleep_for(kLongestStall);
    if (before % 2 == 1 && progress_.compare_exchange_strong(before, before + 1)) {
      note_away(*current_);
      log::any_failure_of([this] { threads_.submit([this] { stand_by(); }); });
      return run();
    }
    // The flag is cleared before the second look, so the loop cannot become busy unnoticed.
    watched_ = false;
    if (progress_ != before || before % 2 == 1 || stopping_) watched_ = true;
  }
}

/// Deferred tasks run once no more requests are ready, or after kLongestTurn.
void EventLoop::find_work() {
  if (deferred_.is_empty()) return poll(true);
  const auto now = steady_clock::now();
  if (!deferred_due_) deferred_due_ = now + kLongestTurn;
  poll(false);
  if (!ready_.empty() && now < *deferred_due_) return;
  deferred_due_.reset();
  deferred_.run();
}

/// Queues the clients that can go on.
void EventLoop::poll(bool may_sleep) {
  if (now_ >= next_overdue_check_) drop_overdue();
  std::array<epoll_event, 256> events;
  const int patience = clients_.empty() ? -1 : kOverdueCheckInterval;
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(), may_sleep ? patience : 0);
  now_ = steady_now();
  bool has_mail = false;
  for (const epoll_event& event : std::span(events).first(std::max(0, count))) {
    auto* const client = static_cast<Client*>(event.data.ptr);
    if (client == nullptr) {
      has_mail = true;
    } else if (client->is_away) {
      // Its poll changes only now, since few clients send while they wait for a response.
      const bool has_gone = (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
      poll_for(*client, has_gone ? 0U : EPOLLRDHUP);
      if (has_gone) client->connection->interrupt();
    } else {
      client->connection->note_readable();
      // Short requests are read in a row, answered in a row and sent in a row. That wakes their
      // clients less often, and keeps the kernel's code and ours in the processor's caches.
      if (static_cast<size_t>(count) > kWorkInHand) client->connection->read_ahead(now_);
      enqueue(*client);
    }
  }
  if (has_mail) read_mail();
}

void EventLoop::read_mail() {
  eventfd_t ignored = 0;
  eventfd_read(wakeup_->event.get(), &ignored);
  wakeup_->is_signalled = false;
  MutexLock lock(mail_mutex_);
  Mail mail = std::exchange(mail_, {});
  lock.unlock();

  for (std::unique_ptr<Connection>& connection : mail.adopted) {
    Client& client = clients_[connection->descriptor()];
    client.descriptor = connection->descriptor();
    connection->on_resume([this, &client] { resume(client); });
    client.connection = std::move(connection);
    enqueue(client);
  }
  for (Client* client : mail.resumed) {
    assert(client->is_away);
    client->is_away = false;
    enqueue(*client);
  }
  if (!mail.wakes_all) return;
  for (auto& [descriptor, client] : clients_) {
    client.connection->interrupt();
    if (client.is_away) continue;
    client.connection->note_readable();
    enqueue(client);
  }
}

void EventLoop::enqueue(Client& client) {
  if (!std::exchange(client.is_queued, true)) ready_.push_back(&client);
}

EventLoop::Client& EventLoop::take_next() {
  taking_turns_ = !turns_.empty() && (taking_turns_ || ready_.size() < kWorkInHand ||
                                      steady_clock::now() > turns_due_);
  std::deque<Client*>& queue = taking_turns_ ? turns_ : ready_;
  Client& client = *queue.front();
  queue.pop_front();
  client.is_queued = false;
  return client;
}

/// Returns false if this thread stalled, and is no longer the loop.
bool EventLoop::advance(Client& client) {
  Connection& connection = *client.connection;
  const Millis now = now_;
  current_ = &client;
  uint64_t entered = ++progress_;
  if (!watched_) {
    watched_ = true;
    watched_.notify_one();
  }
  const Need need = connection.advance(now);
  if (!progress_.compare_exchange_strong(entered, entered + 1)) {
    if (need == Need::Response) return false;
    connection.excuse(steady_now() - now);
    resume(client);
    return false;
  }

  if (need == Need::Response) {
    note_away(client);
  } else if (need == Need::Turn) {
    if (turns_.empty()) turns_due_ = steady_clock::now() + kLongestTurn;
    turns_.push_back(&client);
  } else if (need == Need::Closing ||
             !poll_for(client, need == Need::Writable ? EPOLLOUT : EPOLLIN)) {
    close(client);
  }
  return true;
}

/// A new client may not be in the poll yet, and must be, or its leaving would go unnoticed.
void EventLoop::note_away(Client& client) {
  client.is_away = true;
  if (client.polled_events == 0) poll_for(client, EPOLLIN);
}

bool EventLoop::poll_for(Client& client, uint32_t events) {
  const uint32_t before = std::exchange(client.polled_events, events);
  if (events == before) return true;
  int operation = before == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (events == 0) operation = EPOLL_CTL_DEL;
  epoll_event event{.events = events, .data = {&client}};
  return epoll_ctl(epoll_.get(), operation, client.descriptor, &event) == 0;
}

void EventLoop::close(Client& client) {
  const std::unique_ptr<Connection> connection = std::move(client.connection);
  clients_.erase(connection->descriptor());
  on_close_(*connection);
}

void EventLoop::drop_overdue() {
  next_overdue_check_ = now_ + kOverdueCheckInterval;
  for (auto next = clients_.begin(); next != clients_.end();) {
    Client& client = (next++)->second;
    if (!client.is_away && client.connection->is_overdue(now_)) {
      client.connection->time_out();
      close(client);
    }
  }
}

}  // namespace bloomgauge
