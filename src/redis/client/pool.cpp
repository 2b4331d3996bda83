#include "redis/client/pool.h"

#include <algorithm>

namespace bloomgauge::redis {
namespace {

/// A server that is down gets no more than one attempt to connect in this time, for each lane.
constexpr std::chrono::milliseconds kReconnectInterval{20};

}  // namespace

Pool::Pool(IoThread& io, Url url, const std::string& ca_file, Millis timeout)
    : io_(io), url_(std::move(url)), timeout_(timeout) {
  if (url_.tls) tls_ = TlsContext::for_client(ca_file);
}

Connection& Pool::get(const Endpoint& node, Lane lane, Connection::Peer peer) {
  std::vector<Entry>& entries = entries_[node][lane];
  Instant earliest;
  if (!entries.empty()) {
    Connection& latest = *entries.back().connection;
    if (!latest.is_closed() && !latest.is_replica()) return latest;
    earliest = entries.back().started + kReconnectInterval;
    std::erase_if(entries, [](const Entry& entry) { return entry.connection->is_closed(); });
  }
  std::vector<std::string> hosts{node.host, url_.endpoint.host};
  if (const auto name = hostnames_.find(node); name != hostnames_.end()) {
    hosts.insert(hosts.begin(), name->second);
  }
  const Instant start = std::max(earliest, from_now());
  Connection::Settings settings{url_, tls_ ? &*tls_ : nullptr, timeout_, node, peer, hosts};
  entries.push_back({std::make_shared<Connection>(io_, std::move(settings), start), start});
  return *entries.back().connection;
}

bool Pool::has_stalled() const {
  for (const auto& [node, lanes] : entries_) {
    for (const auto& [lane, entries] : lanes) {
      if (lane != Lane::Discovery && entries.back().connection->is_stalled()) return true;
    }
  }
  return false;
}

void Pool::close_if(const std::function<bool(const Connection&, Lane)>& condition,
                    const std::function<Failure(const Endpoint&)>& failure) {
  // Closing runs handlers, which may change the pool.
  std::vector<std::shared_ptr<Connection>> chosen;
  const Instant long_ago = from_now(-kMinute);
  for (auto node = entries_.begin(); node != entries_.end();) {
    bool is_in_use = false;
    for (const auto& [lane, entries] : node->second) {
      for (const Entry& entry : entries) {
        const bool is_closed = entry.connection->is_closed();
        is_in_use = is_in_use || !is_closed || entry.started > long_ago;
        if (!is_closed && condition(*entry.connection, lane)) chosen.push_back(entry.connection);
      }
    }
    node = is_in_use ? std::next(node) : entries_.erase(node);
  }
  for (const auto& connection : chosen) connection->close(failure(connection->endpoint()));
}

}  // namespace bloomgauge::redis
