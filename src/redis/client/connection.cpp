#include "redis/client/connection.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/finally.h"
#include "base/units.h"

namespace bloomgauge::redis {
namespace {

constexpr size_t kMostReplyBytes = 256 * kMiB;

/// Returns whether any is ready in time.
bool wait_for(std::span<pollfd> sockets, Millis timeout) {
  int ready = 0;
  do {
    ready = poll(sockets.data(), sockets.size(), static_cast<int>(std::min(timeout, kHour)));
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

/// Returns zero, or an errno.
int connect_within(const Descriptor& socket, const addrinfo& address, Millis timeout) {
  if (!socket) return errno;
  if (connect(socket.get(), address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  pollfd connecting{socket.get(), POLLOUT, 0};
  if (!wait_for({&connecting, 1}, timeout)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

Descriptor connect_to(const Endpoint& endpoint, Millis timeout) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(endpoint.port);
  if (const int code = getaddrinfo(endpoint.host.c_str(), port.c_str(), &hints, &found)) {
    throw Error(Fault::Unavailable, "{}", gai_strerror(code));
  }
  const Finally freeing([found] { freeaddrinfo(found); });
  int error = 0;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Descriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    error = connect_within(socket, *address, timeout);
    if (error != 0) continue;
    const int on = 1;
    setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return socket;
  }
  errno = error;
  throw Error(Fault::Unavailable, "{}", system_error_text());
}

}  // namespace

Connection::Connection(const Endpoint& endpoint, const Url& url, const TlsContext* tls,
                       Millis timeout)
    : channel_(connect_to(endpoint, timeout), tls, endpoint.host), uses_tls_(tls != nullptr) {
  const auto greet = [&](const Words& command, std::string_view refusal) {
    queue(command);
    Connection* const self = this;
    exchange({&self, 1}, timeout);
    if (!failure_.empty()) throw Error(Fault::Unavailable, "{}", failure_);
    // The server's own words are left out, since they can repeat the password.
    if (take_replies().front().is_error()) throw Error(Fault::Unavailable, "{}", refusal);
  };
  if (!url.user.empty()) {
    greet({"AUTH", url.user, url.password}, "it refused the user or password");
  } else if (!url.password.empty()) {
    greet({"AUTH", url.password}, "it refused the password");
  }
  if (url.database != 0) {
    greet({"SELECT", std::to_string(url.database)}, "it refused to select that database");
  }
}

void Connection::queue(const Words& command) {
  append_command(output_, command);
  ++expected_;
}

void Connection::advance() try {
  const auto require_open = [this](std::optional<size_t> moved) {
    if (moved) return *moved;
    const std::string_view fault = channel_.certificate_fault();
    if (fault.empty()) throw Error(Fault::Unavailable, "it closed the connection");
    throw Error(Fault::Unavailable, "its certificate was refused ({}); see --redis-ca", fault);
  };
  std::array<char, 64 * kKiB> buffer;
  while (is_waiting()) {
    const size_t count = require_open(channel_.read(buffer));
    if (count == 0) break;
    if ((received_ += count) > kMostReplyBytes) {
      throw Error(Fault::Unavailable, "its replies are past the limit of {}",
                  format_size(kMostReplyBytes));
    }
    reader_.feed({buffer.data(), count});
    while (auto reply = reader_.next()) replies_.push_back(std::move(*reply));
  }
  while (sent_ < output_.size()) {
    const size_t count = require_open(channel_.write(std::string_view(output_).substr(sent_)));
    if (count == 0) break;
    sent_ += count;
  }
} catch (const Error& error) {
  failure_ = error.what();
}

short Connection::events() const {
  // During a handshake, a write may be waiting to read.
  const bool writes = uses_tls_ ? channel_.wants_to_write() : sent_ < output_.size();
  return writes ? POLLIN | POLLOUT : POLLIN;
}

void Connection::exchange(std::span<Connection* const> connections, Millis timeout) {
  std::vector<Connection*> waiting(connections.begin(), connections.end());
  std::vector<pollfd> sockets;
  do {
    for (Connection* connection : waiting) connection->advance();
    std::erase_if(waiting, [](const Connection* connection) { return !connection->is_waiting(); });
    sockets.clear();
    for (const Connection* connection : waiting) {
      sockets.push_back({connection->channel_.descriptor(), connection->events(), 0});
    }
  } while (!waiting.empty() && wait_for(sockets, timeout));
  for (Connection* connection : waiting) {
    connection->failure_ = fmt::format("it did not answer within {}", format_duration(timeout));
    connection->timed_out_ = true;
  }
}

std::vector<Reply> Connection::take_replies() {
  if (replies_.size() > expected_) failure_ = "it sent more replies than it was asked for";
  std::string().swap(output_);
  sent_ = received_ = expected_ = 0;
  return std::exchange(replies_, {});
}

bool Connection::is_open() {
  std::array<char, 1> unasked{};
  return channel_.read(unasked) == 0U;
}

}  // namespace bloomgauge::redis
