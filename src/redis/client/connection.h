#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/channel.h"
#include "redis/client/dialer.h"
#include "redis/client/failure.h"

namespace bloomgauge::redis {

/// The replies to commands that were submitted together.
struct Response {
  /// In order. After a failure there are fewer than commands.
  std::vector<Reply> replies;
  std::optional<Failure> failure;
  bool was_sent = false;  ///< If not, none of the commands ran.
};

/// One pipelined connection to one server, used only on the I/O thread. It fails if the server
/// owes a reply and is silent for the timeout. It must be closed before it is dropped.
class Connection final : public IoThread::Listener,
                         public std::enable_shared_from_this<Connection> {
 public:
  enum class Peer : uint8_t { AnyServer, Master, Sentinel };
  struct Settings {
    const Url& url;
    const TlsContext* tls;  ///< May be null.
    Millis timeout;
    Endpoint endpoint;
    Peer peer;
    std::vector<std::string> certificate_hosts;
  };
  using Handler = std::function<void(Response)>;
  using Opened = std::function<void(Connection&, const std::optional<Failure>&)>;

  /// From `start` on, it connects, logs in, selects the database and identifies the server.
  Connection(IoThread& io, Settings settings, Instant start);

  /// Calls `opened` when it is open or has failed to open, which may be at once.
  void when_open(Opened opened);
  /// Waits for it to open, and submits the commands.
  void call(std::vector<Words> commands, Handler handler);

  // These need it open. `submit` claims the replies to all that was appended since the last one.
  void append(const Words& command);
  void submit(Handler handler);

  /// Takes no more commands, and closes once it has the replies that it is owed.
  void note_replica() { is_replica_ = true; }
  /// Fails all that waits on it.
  void close(const Failure& failure);

  const Endpoint& endpoint() const { return settings_.endpoint; }
  /// A checksum of the server's run_id, or 0.
  uint64_t server() const { return server_; }
  bool is_open() const { return state_ == State::Open; }
  bool is_closed() const { return state_ == State::Closed; }
  /// Whether a server that had to be a master has turned out not to be.
  bool is_replica() const { return is_replica_; }
  Failure replica_failure() const;
  /// Whether it has waited for the server so long that a failover may be under way.
  bool is_stalled() const;

 private:
  enum class State : uint8_t { Opening, Open, Closed };
  struct Request {
    size_t commands;
    uint64_t first_byte;  ///< Counted over all that the connection ever writes.
    uint64_t end_byte;
    Handler handler;
  };

  void on_connected(Descriptor socket);
  /// Submits a step of the opening, and goes on with `next` if the server admits us.
  void greet(std::function<void(const std::vector<Reply>&)> next);
  void greet_sentinel();
  void log_in();
  void check_role();
  void finish_opening();

  void on_ready() override;
  /// Moves what can move without waiting.
  void transfer(bool reads);
  void read();
  void write();
  void deliver(Reply reply);
  void on_timer();
  void on_hangup();
  void fail(Failure::Kind kind, std::string_view reason);
  bool is_waiting() const { return state_ == State::Opening || !requests_.empty(); }

  IoThread& io_;
  const Settings settings_;
  State state_ = State::Opening;
  std::optional<Failure> failure_;
  std::shared_ptr<Dialer> dialer_;
  std::optional<Channel> channel_;
  std::vector<Opened> waiting_to_open_;

  uint64_t server_ = 0;
  bool is_replica_ = false;
  Words role_query_;  ///< Empty if the role does not matter, or the server will not tell it.
  Instant next_role_check_;

  std::string output_;
  uint64_t output_start_ = 0;  ///< How many bytes came before `output_`.
  uint64_t submitted_bytes_ = 0;
  uint64_t written_bytes_ = 0;
  size_t appended_commands_ = 0;
  bool is_flush_due_ = false;
  bool awaits_room_ = false;

  std::deque<Request> requests_;
  ReplyReader reader_;
  std::vector<Reply> replies_;  ///< Those of the first request, so far.
  uint64_t reply_bytes_ = 0;
  Instant last_progress_;
  IoThread::Timer timer_;
};

}  // namespace bloomgauge::redis
