#include "redis/client/sentinel_discovery.h"

#include <algorithm>
#include <string>
#include <utility>

namespace bloomgauge::redis {
namespace {

Endpoint endpoint_of(const Reply& host, const Reply& port) {
  return {host.text, static_cast<uint16_t>(port.number())};
}

}  // namespace

SentinelDiscovery::SentinelDiscovery(Pool& pool, Observer& observer)
    : pool_(pool), observer_(observer), sentinels_{{pool.url().endpoint, {}}} {}

void SentinelDiscovery::refresh(const std::optional<Endpoint>& /*informant*/) {
  for (const auto& entry : sentinels_) ask(entry.first);
}

void SentinelDiscovery::ask(const Endpoint& sentinel) {
  if (std::exchange(sentinels_[sentinel].is_being_asked, true)) return;
  const std::string& name = pool_.url().master_name;
  // SENTINEL MASTER keeps the old address until a failover has ended, so it gives only the epoch.
  pool_.get(sentinel, Lane::Discovery, Connection::Peer::Sentinel)
      .call({{"SENTINEL", "MASTER", name},
             {"SENTINEL", "GET-MASTER-ADDR-BY-NAME", name},
             {"SENTINEL", "SENTINELS", name}},
            [this, sentinel](const Response& response) { on_response(sentinel, response); });
}

SentinelDiscovery::View SentinelDiscovery::read_view(const Endpoint& sentinel,
                                                     const std::vector<Reply>& replies) const {
  const Reply& address = replies[1];
  if (address.is_error()) {
    throw Error(Fault::Unavailable, "{}; redis+sentinel:// needs the address of a Sentinel",
                Failure::answered(Failure::Kind::Final, sentinel.text(), address).message);
  }
  if (address.items.size() != 2) {
    throw Error(Fault::Unavailable,
                "the Sentinel at {} knows no master named {}; SENTINEL MASTERS lists the names",
                sentinel.text(), pool_.url().master_name);
  }
  View view{endpoint_of(address.at(0), address.at(1))};
  if (const Reply* epoch = replies[0].field("config-epoch")) view.epoch = epoch->number();
  for (const Reply& peer : replies[2].items) {
    const Reply* host = peer.field("ip");
    const Reply* port = peer.field("port");
    if (host != nullptr && port != nullptr) view.peers.insert(endpoint_of(*host, *port));
  }
  return view;
}

void SentinelDiscovery::on_response(const Endpoint& sentinel, const Response& response) {
  Sentinel& asked = sentinels_[sentinel] = {};
  std::optional<Failure> failure = response.failure;
  try {
    if (!failure) asked.view = read_view(sentinel, response.replies);
  } catch (const Error& error) {
    failure = {Failure::Kind::Final, error.what()};
  }

  const View* best = nullptr;
  bool expects_more = false;
  const auto rank = [this](const View& view) {
    return std::pair(view.epoch, view.master == master_);
  };
  for (const auto& entry : sentinels_) {
    const std::optional<View>& view = entry.second.view;
    if (view && (best == nullptr || rank(*view) > rank(*best))) best = &*view;
    expects_more = expects_more || entry.second.is_being_asked;
  }
  if (best != nullptr) {
    const Endpoint master = best->master;
    master_ = master;
    if (!failure) update_sentinels();
    observer_.on_discovered(Topology::single(master));
  } else if (failure && !expects_more) {
    observer_.on_discovery_failed(*failure);
  }
}

/// Asks those that are newly named, and forgets those that neither answer nor are named.
void SentinelDiscovery::update_sentinels() {
  std::set<Endpoint> named{pool_.url().endpoint};
  for (const auto& entry : sentinels_) {
    if (const auto& view = entry.second.view) named.insert(view->peers.begin(), view->peers.end());
  }
  std::erase_if(sentinels_, [&](const auto& entry) {
    return !entry.second.view && !entry.second.is_being_asked && !named.contains(entry.first);
  });
  for (const Endpoint& sentinel : named) {
    if (!sentinels_.contains(sentinel)) ask(sentinel);
  }
}

}  // namespace bloomgauge::redis
