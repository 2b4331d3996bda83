#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "redis/client/command.h"
#include "redis/client/url.h"

namespace bloomgauge::redis {

class IoThread;
class Router;

/// A single server, a master behind Sentinel or a cluster, whichever the URL leads to. Thread-safe.
/// All traffic runs on one I/O thread, which starts on first use.
///
/// The commands of one call that share a slot run in order, in one write. There is no order between
/// slots, or between calls. Redirects and failovers are followed within the timeout, but a command
/// that may have run is sent again only if it is repeatable. If the order could be kept only by
/// repeating one that is not, the call fails. A failure is an Unavailable Error that names the
/// address, and never the password.
class Client {
 public:
  struct Options {
    std::string ca_file;  ///< Empty for the system's authorities.
    Millis timeout = 5 * kSecond;
    bool allows_replica = false;  ///< Whether a single server may be one.
  };

  Client(Url url, const Options& options);
  /// Fails the sends that are under way, and waits for their `done`. Not for the I/O thread.
  ~Client();

  const std::string& source() const { return source_; }
  Millis timeout() const { return timeout_; }

  /// Never blocks. `done` runs on the I/O thread, exactly once, and must not block. With
  /// `expected_server`, no command goes to a server that has another id.
  void send(std::vector<Command> commands, std::function<void(Outcome)> done,
            std::optional<uint64_t> expected_server = {});

  // The calls below wait, so they are not for the I/O thread. They have connections of their own,
  // so that a big transfer does not delay `send`.

  /// Throws on failure, when any of the commands may have run.
  std::vector<Reply> try_run(std::span<const Command> commands);
  /// The same, but an error reply throws too.
  std::vector<Reply> run(std::span<const Command> commands);
  Reply run(const Command& command) { return std::move(run({&command, 1}).front()); }
  /// Throws if it is an error reply: NoRoom if the server is out of memory.
  const Reply& checked(const Reply& reply) const;

  /// As they are now.
  std::set<Endpoint> masters();
  bool is_cluster();
  /// Sends one command to one node, once.
  Reply ask(const Endpoint& node, const Words& command);

 private:
  const std::string source_;
  const Millis timeout_;
  std::unique_ptr<IoThread> io_;
  std::unique_ptr<Router> router_;
};

}  // namespace bloomgauge::redis
