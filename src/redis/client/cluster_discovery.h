#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string_view>

#include "redis/client/pool.h"
#include "redis/client/topology.h"

namespace bloomgauge::redis {

/// Asks with CLUSTER SLOTS. If the configured server refuses that, it is a single server.
///
/// The nodes are asked in turn, and the first answer counts. One that is slow to answer does not
/// hold up the next.
class ClusterDiscovery final : public Discovery {
 public:
  ClusterDiscovery(IoThread& io, Pool& pool, Observer& observer);

  void refresh(const std::optional<Endpoint>& informant) override;

 private:
  void ask_next();
  void on_response(const Endpoint& node, const Response& response);
  /// Throws if the reply does not describe a cluster.
  Topology read_slots(const Endpoint& node, const Reply& reply);
  void end_round();

  Pool& pool_;
  Observer& observer_;
  Endpoint last_answered_;
  std::set<Endpoint> nodes_;  ///< Replicas too.

  uint64_t round_ = 0;
  std::deque<Endpoint> unasked_;
  size_t unanswered_ = 0;
  IoThread::Timer impatience_;
};

/// Where "MOVED SLOT HOST:PORT" or "ASK SLOT HOST:PORT" from `sender` points.
Endpoint redirect_target(const Endpoint& sender, std::string_view redirect);

}  // namespace bloomgauge::redis
