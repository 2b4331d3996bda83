#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "redis/client/connection.h"

namespace bloomgauge::redis {

/// Each lane has its own connection to a node, so that one never queues behind another.
enum class Lane : uint8_t { Send, Blocking, Discovery };

/// A client's connections, opened as they are needed. Used only on the I/O thread.
class Pool {
 public:
  /// Throws if `ca_file` is needed and cannot be read.
  Pool(IoThread& io, Url url, const std::string& ca_file, Millis timeout);

  const Url& url() const { return url_; }
  /// One that is open or opening. The reference is good for this turn.
  Connection& get(const Endpoint& node, Lane lane, Connection::Peer peer);
  /// The names that a cluster announces for its nodes, which their certificates may be for.
  void set_hostnames(std::map<Endpoint, std::string> names) { hostnames_ = std::move(names); }

  bool has_stalled() const;
  void close_if(const std::function<bool(const Connection&, Lane)>& condition,
                const std::function<Failure(const Endpoint&)>& failure);

 private:
  struct Entry {
    std::shared_ptr<Connection> connection;
    Instant started;
  };

  IoThread& io_;
  const Url url_;
  const Millis timeout_;
  std::optional<TlsContext> tls_;
  std::map<Endpoint, std::string> hostnames_;
  /// The last entry of a key is in use. Any before it still wait for replies from a replica.
  std::map<Endpoint, std::map<Lane, std::vector<Entry>>> entries_;
};

}  // namespace bloomgauge::redis
