#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "base/channel.h"
#include "http/body_reader.h"
#include "http/service.h"

namespace bloomgauge {

/// Turns one client's bytes into requests and their replies into bytes, without ever waiting.
/// An idle one holds about a kilobyte at most. One thread uses it at a time.
class Connection {
 public:
  /// What it needs before it can go on.
  enum class Need {
    Readable,
    Writable,
    Worker,
    Turn,  ///< It has a short reply to send, once the loop has read the other ready clients.
    Nothing,
  };

  struct Context {
    Service& service;
    Budget& request_memory;
    const Listener& listener;
    size_t past_connection_limit;
    /// Once set, the connection closes as soon as it has no request under way.
    const std::atomic<bool>& winding_down;
  };

  Connection(Channel channel, const Context& context, Millis now);
  ~Connection();

  /// Does what it can. `scratch` is the thread's own, and is followed by kBodyPadding bytes.
  Need advance(std::span<char> scratch, Millis now);
  /// Takes in what has arrived, if its requests have been short. `advance` must follow.
  void read_ahead(Millis now);
  /// Answers the request that needed a Worker. May block.
  void work();
  bool work_is_monitoring() const;

  bool is_overdue(Millis now) const { return now > deadline_; }
  /// Tells a client that stalled in mid-request why it is about to be dropped.
  void time_out();

  int descriptor() const { return channel_.descriptor(); }
  bool is_past_limit() const { return context_.past_connection_limit != 0; }

 private:
  struct Exchange;

  void consume(std::string_view& bytes);
  bool begin_request(std::string_view& bytes);
  void receive_body(std::string_view& bytes);
  bool try_answer(const Head& head, std::string_view body, Allowance& memory);
  Request request_for(const Head& head, std::string_view body, Allowance& memory) const;
  void answer(const Request& request);
  void refuse(const Error& error);
  bool hold_buffers();
  bool receive(std::span<char> scratch);
  bool send();
  void pull_stream();
  void note_arrival(size_t bytes);
  void note_progress(size_t bytes);
  Need wait_for_input();

  Channel channel_;
  Context context_;
  std::string input_;                   // Received, but not yet part of a request.
  size_t searched_ = 0;                 // How much of input_ is known to hold no whole head.
  std::unique_ptr<Exchange> exchange_;  // A request that outlives the bytes it came in.
  std::string output_;
  size_t sent_ = 0;
  std::function<bool(std::string&)> stream_;
  bool stream_is_chunked_ = false;
  Reservation buffers_;

  Millis now_;
  Millis deadline_;
  bool has_read_ = false;  // Since it last waited for its client.
  bool sends_short_requests_ = false;
  bool idle_ = true;
  bool needs_worker_ = false;
  bool closing_ = false;
  bool discarding_ = false;
};

}  // namespace bloomgauge
