#pragma once

#include <map>
#include <mutex>
#include <set>

#include "redis/client/connection.h"

namespace bloomgauge::redis {

struct Command {
  Words words;
  uint16_t slot = 0;
  /// Whether it may be sent again when it is not known to have run.
  bool repeatable = false;
  const Script* script = nullptr;

  /// For a command whose second word is its key.
  static Command reading(Words words);
  static Command writing(Words words);
  /// The keys must share a slot.
  static Command calling(const Script& script, const Words& keys, Words arguments);
};

/// A single server or a cluster, whichever the URL leads to. Thread-safe. A call that gets no
/// answer throws an Unavailable Error that names the address, and never the password.
class Client {
 public:
  struct Options {
    std::string ca_file;  ///< Empty for the system's authorities.
    Millis timeout = 5 * kSecond;
  };

  /// Connects only when it is first used.
  Client(Url url, const Options& options);

  const std::string& source() const { return source_; }
  Millis timeout() const { return timeout_; }

  /// Pipelines each command to the master of its slot, following redirects. If it throws, any of
  /// them may have run.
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
  struct Topology {
    Endpoint speaker;  ///< The node that described it.
    bool is_cluster = false;
    std::map<uint16_t, Endpoint> masters;  ///< By the first slot of each range.
    std::set<Endpoint> nodes;

    const Endpoint& master_of(uint16_t slot) const;
  };
  struct Errand;

  std::shared_ptr<const Topology> topology();
  std::shared_ptr<const Topology> discover(const Endpoint* first, const Endpoint* failed = nullptr);
  Topology read_topology(const Endpoint& node);
  void deliver(std::span<Errand> errands, const Topology& topology);

  std::unique_ptr<Connection> borrow(const Endpoint& node);
  void give_back(const Endpoint& node, std::unique_ptr<Connection> connection);

  const Url url_;
  const std::string source_;
  const Millis timeout_;
  std::optional<TlsContext> tls_;

  std::mutex mutex_;
  std::shared_ptr<const Topology> topology_;
  std::map<Endpoint, std::vector<std::unique_ptr<Connection>>> idle_;
};

}  // namespace bloomgauge::redis
