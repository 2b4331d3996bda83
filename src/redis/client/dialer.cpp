#include "redis/client/dialer.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace bloomgauge::redis {
namespace {

struct Lookup {
  std::shared_ptr<const addrinfo> addresses;
  int error = 0;
};

Lookup resolve(const Endpoint& endpoint, int flags) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found);
  if (error != 0) return {.error = error};
  return {std::shared_ptr<addrinfo>(found, freeaddrinfo)};
}

}  // namespace

Dialer::Dialer(IoThread& io, Endpoint endpoint, Instant start, Millis timeout, Done done)
    : io_(io),
      endpoint_(std::move(endpoint)),
      timeout_(timeout),
      done_(std::move(done)),
      timer_(io, [this] { addresses_ ? try_next_address(ETIMEDOUT) : look_up(); }) {
  timer_.set(start);
}

void Dialer::cancel() {
  done_ = nullptr;
  timer_.cancel();
  socket_ = Descriptor();
}

void Dialer::look_up() {
  if (const Lookup numeric = resolve(endpoint_, AI_NUMERICHOST); numeric.addresses) {
    return on_found(numeric.addresses);
  }
  const auto job = [&io = io_, endpoint = endpoint_, weak = weak_from_this()] {
    if (weak.expired()) return;
    io.post([weak, lookup = resolve(endpoint, 0)] {
      const std::shared_ptr<Dialer> self = weak.lock();
      if (!self || !self->done_) return;
      lookup.addresses ? self->on_found(lookup.addresses)
                       : self->finish(Descriptor(), gai_strerror(lookup.error));
    });
  };
  try {
    io_.offload(job, endpoint_.host);
  } catch (const std::exception& error) {
    finish(Descriptor(), error.what());
  }
}

void Dialer::on_found(Addresses addresses) {
  addresses_ = std::move(addresses);
  next_address_ = addresses_.get();
  Millis count = 1;
  for (const addrinfo* other = next_address_->ai_next; other != nullptr; other = other->ai_next) {
    ++count;
  }
  timeout_ /= count;
  try_next_address(0);
}

void Dialer::try_next_address(int error) try {
  while (next_address_ != nullptr) {
    const addrinfo& address = *std::exchange(next_address_, next_address_->ai_next);
    socket_ = Descriptor(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (socket_ && (connect(socket_.get(), address.ai_addr, address.ai_addrlen) == 0 ||
                    errno == EINPROGRESS)) {
      io_.watch(socket_.get(), *this, true);
      return timer_.set(from_now(timeout_));
    }
    error = errno;
  }
  finish(Descriptor(), std::generic_category().message(error));
} catch (const std::exception& refusal) {
  finish(Descriptor(), refusal.what());
}

void Dialer::on_ready() {
  if (!socket_) return;
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
  if (error != 0) return try_next_address(error);
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  io_.unwatch(socket_.get());
  finish(std::move(socket_), "");
}

void Dialer::finish(Descriptor socket, std::string_view reason) {
  const Done done = std::move(done_);
  cancel();
  if (done) done(std::move(socket), reason);
}

}  // namespace bloomgauge::redis
