#pragma once

#include <map>
#include <optional>
#include <set>

#include "redis/client/pool.h"
#include "redis/client/topology.h"

namespace bloomgauge::redis {

/// Asks every Sentinel for the master, and learns of the other Sentinels from them. Where they
/// disagree it believes the highest configuration epoch, as they do themselves.
class SentinelDiscovery final : public Discovery {
 public:
  SentinelDiscovery(Pool& pool, Observer& observer);

  void refresh(const std::optional<Endpoint>& informant) override;

 private:
  struct View {
    Endpoint master;
    uint64_t epoch = 0;
    std::set<Endpoint> peers;
  };
  struct Sentinel {
    bool is_being_asked = false;
    std::optional<View> view;  ///< Its last answer, unless it has failed since.
  };

  void ask(const Endpoint& sentinel);
  void on_response(const Endpoint& sentinel, const Response& response);
  /// Throws if the replies do not name a master.
  View read_view(const Endpoint& sentinel, const std::vector<Reply>& replies) const;
  void update_sentinels();

  Pool& pool_;
  Observer& observer_;
  std::map<Endpoint, Sentinel> sentinels_;
  std::optional<Endpoint> master_;
};

}  // namespace bloomgauge::redis
