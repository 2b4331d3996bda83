#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"

struct ssl_st;

namespace bloomgauge::bench {

/// The longest that a server may keep the generator waiting.
constexpr int kPatienceSeconds = 60;

/// A blocking connection to a server on this machine. Every failure throws.
class Link {
 public:
  /// `address` is a port of 127.0.0.1, or the path of a Unix socket. No certificate is checked.
  Link(const std::string& address, bool tls);

  void write(std::string_view bytes);
  /// Call when the socket is readable. Returns 0 if what came was only for TLS itself.
  size_t read(std::span<char> buffer);
  int descriptor() const { return socket_.get(); }

 private:
  Descriptor socket_;
  std::shared_ptr<ssl_st> session_;
};

}  // namespace bloomgauge::bench
