#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "redis/client/failure.h"

namespace bloomgauge::redis {

/// Which server is the master of each slot.
struct Topology {
  bool is_cluster = false;
  std::map<uint16_t, Endpoint> ranges;  ///< By their first slot. Never empty.
  std::map<Endpoint, std::string> hostnames;

  bool operator==(const Topology&) const = default;

  static Topology single(const Endpoint& master) { return {.ranges = {{0, master}}}; }

  const Endpoint& master_of(uint16_t slot) const {
    // A slot that nobody serves goes to a neighbour, which says so.
    const auto after = ranges.upper_bound(slot);
    return (after == ranges.begin() ? after : std::prev(after))->second;
  }
  std::set<Endpoint> masters() const {
    std::set<Endpoint> all;
    for (const auto& range : ranges) all.insert(range.second);
    return all;
  }
};

/// Finds out the topology, on the I/O thread.
class Discovery {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_discovered(Topology topology) = 0;
    virtual void on_discovery_failed(const Failure& failure) = 0;
  };

  virtual ~Discovery() = default;
  /// The observer hears the result later. `informant` is a node known to have news.
  virtual void refresh(const std::optional<Endpoint>& informant) = 0;
};

}  // namespace bloomgauge::redis
