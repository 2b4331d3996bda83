#include "redis/client/cluster_discovery.h"

#include <algorithm>
#include <utility>

namespace bloomgauge::redis {
namespace {

constexpr Millis kPatience = 200;

/// A node that does not know its own address leaves the host out.
Endpoint named_by(const Endpoint& sender, std::string_view host, uint64_t port) {
  return {host.empty() || host == "?" ? sender.host : std::string(host),
          static_cast<uint16_t>(port)};
}

}  // namespace

Endpoint redirect_target(const Endpoint& sender, std::string_view redirect) {
  redirect.remove_prefix(redirect.rfind(' ') + 1);
  const size_t colon = redirect.rfind(':');
  return named_by(sender, redirect.substr(0, colon),
                  parse_number<uint16_t>(redirect.substr(colon + 1)).value_or(0));
}

ClusterDiscovery::ClusterDiscovery(IoThread& io, Pool& pool, Observer& observer)
    : pool_(pool),
      observer_(observer),
      last_answered_(pool.url().endpoint),
      impatience_(io, [this] { ask_next(); }) {}

void ClusterDiscovery::refresh(const std::optional<Endpoint>& informant) {
  if (unanswered_ != 0) return;
  const auto consider = [this](const Endpoint& node) {
    if (std::count(unasked_.begin(), unasked_.end(), node) == 0) unasked_.push_back(node);
  };
  if (informant) consider(*informant);
  consider(last_answered_);
  std::for_each(nodes_.begin(), nodes_.end(), consider);
  consider(pool_.url().endpoint);
  ask_next();
}

void ClusterDiscovery::ask_next() {
  if (unasked_.empty()) return;
  const Endpoint node = std::move(unasked_.front());
  unasked_.pop_front();
  ++unanswered_;
  impatience_.set(from_now(kPatience));
  pool_.get(node, Lane::Discovery, Connection::Peer::AnyServer)
      .call({{"CLUSTER", "SLOTS"}}, [this, node, round = round_](const Response& response) {
        if (round == round_) on_response(node, response);
      });
}

void ClusterDiscovery::on_response(const Endpoint& node, const Response& response) {
  std::optional<Failure> failure = response.failure;
  if (!failure) {
    const Reply& reply = response.replies.front();
    if (is_transient_refusal(reply)) {
      failure = Failure::answered(Failure::Kind::Transient, node.text(), reply);
    } else if (reply.is_error() && !nodes_.empty() && node != pool_.url().endpoint) {
      failure = Failure::answered(Failure::Kind::Final, node.text(), reply);
    } else {
      try {
        Topology topology = reply.is_error() ? Topology::single(node) : read_slots(node, reply);
        last_answered_ = node;
        end_round();
        return observer_.on_discovered(std::move(topology));
      } catch (const Error& error) {
        failure = Failure::unreachable(Failure::Kind::Final, node, error.what());
      }
    }
  }
  --unanswered_;
  ask_next();
  if (unanswered_ != 0) return;
  end_round();
  observer_.on_discovery_failed(*failure);
}

Topology ClusterDiscovery::read_slots(const Endpoint& node, const Reply& reply) {
  Topology topology{.is_cluster = true};
  std::set<Endpoint> nodes;
  for (const Reply& range : reply.items) {
    // A range is its first and last slot, its master, and its replicas.
    for (size_t i = 2; i < range.items.size(); ++i) {
      const Reply& entry = range.at(i);
      const Endpoint member = named_by(node, entry.at(0).text, entry.at(1).number());
      nodes.insert(member);
      if (i == 2) topology.ranges[static_cast<uint16_t>(range.at(0).number())] = member;
      const Reply* hostname = entry.items.size() > 3 ? entry.at(3).field("hostname") : nullptr;
      if (hostname != nullptr && !hostname->text.empty()) {
        topology.hostnames[member] = hostname->text;
      }
    }
  }
  if (nodes.empty()) throw Error(Fault::Unavailable, "its cluster has no slots assigned");
  nodes_ = std::move(nodes);
  return topology;
}

void ClusterDiscovery::end_round() {
  ++round_;
  unasked_.clear();
  unanswered_ = 0;
  impatience_.cancel();
}

}  // namespace bloomgauge::redis
