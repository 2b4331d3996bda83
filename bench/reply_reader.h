#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "link.h"

namespace bloomgauge::bench {

/// How to find the end of a reply, and the "yes" answers in it.
struct Expectation {
  bool http = false;
  /// A byte that an HTTP body holds once for each yes. Without one the reply, or its body, is
  /// RESP, where an integer is that many and a string is one.
  std::optional<char> mark;
  /// The RESP values that answer one request: more than one if it is a pipeline.
  int64_t values = 1;
};

/// Reads one connection's replies. Throws on any status but 200, and on a RESP error.
class ReplyReader {
 public:
  explicit ReplyReader(const Expectation& expected) : expected_(expected) {}

  /// Takes what has arrived. Once a reply is whole, returns its number of "yes" answers.
  std::optional<uint64_t> read_from(Link& link);

 private:
  struct Progress {
    size_t received = 0;
    size_t parsed = 0;
    int64_t values = 0;  ///< Those read, less those that arrays have announced.
    uint64_t yes = 0;
  };

  // Each returns whether the reply is whole.
  bool read_http(std::string_view reply);
  bool read_resp(std::string_view reply);

  Expectation expected_;
  std::string buffer_;
  Progress progress_;
};

}  // namespace bloomgauge::bench
