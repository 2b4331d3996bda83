#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "http/allowance.h"
#include "http/head.h"
#include "http/listener.h"

namespace bloomgauge {

/// This many bytes past the end of a request's body may be read, as simdjson does.
constexpr size_t kBodyPadding = 64;

/// Takes in a body that is too large to hold.
class Upload {
 public:
  virtual ~Upload() = default;
  virtual void feed(std::string_view bytes) = 0;
};

/// How a body that is still to come will be taken.
struct Intake {
  /// If set, the body is streamed to it, and has no limit.
  std::unique_ptr<Upload> upload;
  /// If set, throws once the body is past a limit of its route's own.
  void (*require_size)(uint64_t) = nullptr;
};

struct Request {
  const Head& head;
  std::string_view body;
  const Listener& listener;
  Allowance& memory;
  /// Not zero if the connection is beyond this limit, and may only be used for monitoring.
  size_t past_connection_limit = 0;
  /// If `admit` gave one, it has had the body.
  Upload* upload = nullptr;
  std::chrono::steady_clock::time_point arrived;
};

constexpr std::string_view kJson = "application/json";
constexpr std::string_view kText = "text/plain; charset=utf-8";

struct Reply {
  int status = 200;
  std::string_view content_type = kJson;
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
  /// In place of `body`: appends its next bytes, and returns false with the last. If it throws,
  /// the connection is cut, so that the client sees a failure rather than a short body.
  std::function<bool(std::string&)> stream;
};

inline Error too_many_connections(size_t limit) {
  return {Fault::Unavailable,
          "the limit of {} connections is reached; reuse connections, or try again", limit};
}

/// What the transport serves. Calls come from many threads.
class Service {
 public:
  virtual ~Service() = default;

  /// Called when a head has arrived without all of its body. Throws to refuse the body.
  virtual Intake admit(const Request& request) = 0;
  /// Throws only WouldBlock.
  virtual Reply handle(const Request& request) = 0;
  /// The reply to a request that never reached `handle`.
  virtual Reply refuse(const Error& error) = 0;
  /// Whether it must never queue behind other work.
  virtual bool is_monitoring(const Head& head) const = 0;
};

}  // namespace bloomgauge
