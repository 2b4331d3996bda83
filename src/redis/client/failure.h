#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/text.h"
#include "redis/client/protocol.h"
#include "redis/client/url.h"

namespace bloomgauge::redis {

/// Why a server gave no usable answer. The kind decides whether to try again.
struct Failure {
  enum class Kind : uint8_t {
    Transient,  ///< A new attempt may work: a lost connection, a replica, a server that is loading.
    Down,       ///< No connection could be made, so only another server can help.
    Final,      ///< Silence for the whole timeout, or a fault in the configuration.
  };

  Kind kind;
  std::string message;

  static Failure unreachable(Kind kind, const Endpoint& node, std::string_view reason) {
    return {kind, fmt::format("Redis at {} cannot be reached: {}", node.text(), reason)};
  }
  static Failure answered(Kind kind, std::string_view address, const Reply& error) {
    constexpr size_t kLongest = 200;
    return {kind, fmt::format("Redis at {} answered: {}", address,
                              printable(std::string_view(error.text).substr(0, kLongest)))};
  }
  Error error() const { return {Fault::Unavailable, "{}", message}; }
};

/// Whether the server refused to run a command for a reason that passes by itself.
inline bool is_transient_refusal(const Reply& reply) {
  return reply.is_error("LOADING") || reply.is_error("BUSY ") || reply.is_error("TRYAGAIN") ||
         reply.is_error("CLUSTERDOWN");
}

}  // namespace bloomgauge::redis
