#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/transport/head.h"

namespace bloomgauge {

/// Finds a request's body in the bytes that follow its head, by Content-Length or in chunks.
class BodyReader {
 public:
  explicit BodyReader(const Head& head);

  /// Takes some bytes from the front of `input`, and returns those of them that are body.
  std::string_view take(std::string_view& input);
  bool done() const { return state_ == State::Done; }

 private:
  enum class State { Size, Data, DataEnd, Trailer, Done };

  void end_line();

  bool is_chunked_;
  State state_;
  uint64_t remaining_;
  std::string line_;
  uint64_t framing_bytes_ = 0;  // Since the last byte of data.
};

}  // namespace bloomgauge
