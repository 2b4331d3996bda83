#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "redis/client/io_thread.h"
#include "redis/client/url.h"

struct addrinfo;

namespace bloomgauge::redis {

/// Looks up a host and connects to the first of its addresses that accepts, without blocking.
class Dialer final : public IoThread::Listener, public std::enable_shared_from_this<Dialer> {
 public:
  /// Gets the connected socket, or none and the reason.
  using Done = std::function<void(Descriptor socket, std::string_view reason)>;

  /// Begins at `start`. The addresses share `timeout`, so a silent one does not hide the others.
  Dialer(IoThread& io, Endpoint endpoint, Instant start, Millis timeout, Done done);

  /// Makes sure that `done` is not called.
  void cancel();

 private:
  using Addresses = std::shared_ptr<const addrinfo>;

  void look_up();
  void on_found(Addresses addresses);
  /// `error` is the errno of the previous address.
  void try_next_address(int error);
  void on_ready() override;
  void finish(Descriptor socket, std::string_view reason);

  IoThread& io_;
  const Endpoint endpoint_;
  Millis timeout_;
  Done done_;
  IoThread::Timer timer_;
  Addresses addresses_;
  const addrinfo* next_address_ = nullptr;
  Descriptor socket_;
};

}  // namespace bloomgauge::redis
