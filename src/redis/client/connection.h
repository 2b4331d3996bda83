#pragma once

#include <span>

#include "base/channel.h"
#include "base/clock.h"
#include "redis/client/protocol.h"
#include "redis/client/url.h"

namespace bloomgauge::redis {

/// One pipelined connection to one server, for one thread at a time.
class Connection {
 public:
  /// Connects, logs in and selects the database as `url` says, or throws. `tls` may be null.
  Connection(const Endpoint& endpoint, const Url& url, const TlsContext* tls, Millis timeout);

  void queue(const Words& command);
  /// Sends what each has queued and reads the replies, all at once. One fails if it is closed, or
  /// if nothing moves for `timeout`.
  static void exchange(std::span<Connection* const> connections, Millis timeout);
  /// In order. After a failure there are fewer than commands, and the rest may or may not have run.
  std::vector<Reply> take_replies();

  /// Why it is of no more use, or empty.
  const std::string& failure() const { return failure_; }
  bool timed_out() const { return timed_out_; }
  /// For an idle one: whether the server has left it open.
  bool is_open();

 private:
  bool is_waiting() const { return failure_.empty() && replies_.size() < expected_; }
  /// Moves what can move without waiting.
  void advance();
  short events() const;

  Channel channel_;
  bool uses_tls_;
  ReplyReader reader_;
  std::string output_;
  size_t sent_ = 0;
  size_t received_ = 0;
  size_t expected_ = 0;
  std::vector<Reply> replies_;
  std::string failure_;
  bool timed_out_ = false;
};

}  // namespace bloomgauge::redis
