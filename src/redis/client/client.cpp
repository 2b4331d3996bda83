#include "redis/client/client.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/text.h"

namespace bloomgauge::redis {
namespace {

constexpr size_t kMostIdleConnections = 16;

Error unreachable(const Endpoint& node, std::string_view reason) {
  return {Fault::Unavailable, "Redis at {} cannot be reached: {}", node.text(), reason};
}

/// A node that does not know its own address leaves the host out.
Endpoint named_by(const Endpoint& speaker, std::string_view host, uint64_t port) {
  return {host.empty() || host == "?" ? speaker.host : std::string(host),
          static_cast<uint16_t>(port)};
}

/// From "ASK SLOT HOST:PORT".
Endpoint target_of(const Endpoint& speaker, std::string_view redirect) {
  redirect.remove_prefix(redirect.rfind(' ') + 1);
  const size_t colon = redirect.rfind(':');
  return named_by(speaker, redirect.substr(0, colon),
                  parse_number<uint16_t>(redirect.substr(colon + 1)).value_or(0));
}

}  // namespace

Command Command::writing(Words words) {
  const uint16_t slot = slot_of(words.at(1));
  return {std::move(words), slot};
}

Command Command::reading(Words words) {
  Command command = writing(std::move(words));
  command.repeatable = true;
  return command;
}

Command Command::calling(const Script& script, const Words& keys, Words arguments) {
  Words words{"EVALSHA", script.sha1, std::to_string(keys.size())};
  words.insert(words.end(), keys.begin(), keys.end());
  std::move(arguments.begin(), arguments.end(), std::back_inserter(words));
  return {.words = std::move(words), .slot = slot_of(keys.at(0)), .script = &script};
}

/// One command on its way, and what became of it the last time it was sent.
struct Client::Errand {
  const Command* command;
  Reply* reply;
  std::optional<Endpoint> importer;  ///< Where an ASK sent it.
  bool sends_script = false;

  Endpoint node;
  std::string failure;  ///< Why there is no reply.
  bool may_retry = true;

  void queue_on(Connection& connection) const {
    if (importer) connection.queue({"ASKING"});
    if (!sends_script) return connection.queue(command->words);
    Words words = command->words;
    words[0] = "EVAL";
    words[1] = command->script->text;
    connection.queue(words);
  }
};

Client::Client(Url url, const Options& options)
    : url_(std::move(url)), source_(url_.source()), timeout_(options.timeout) {
  if (url_.tls) tls_ = TlsContext::for_client(options.ca_file);
}

std::unique_ptr<Connection> Client::borrow(const Endpoint& node) {
  {
    const std::lock_guard lock(mutex_);
    for (auto& idle = idle_[node]; !idle.empty();) {
      std::unique_ptr<Connection> connection = std::move(idle.back());
      idle.pop_back();
      if (connection->is_open()) return connection;
    }
  }
  return std::make_unique<Connection>(node, url_, tls_ ? &*tls_ : nullptr, timeout_);
}

void Client::give_back(const Endpoint& node, std::unique_ptr<Connection> connection) {
  const std::lock_guard lock(mutex_);
  auto& idle = idle_[node];
  if (!connection->failure().empty()) {
    idle.clear();  // They have most likely gone the same way.
  } else if (idle.size() < kMostIdleConnections) {
    idle.push_back(std::move(connection));
  }
}

Reply Client::ask(const Endpoint& node, const Words& command) try {
  std::unique_ptr<Connection> connection = borrow(node);
  connection->queue(command);
  Connection::exchange(std::array{connection.get()}, timeout_);
  std::vector<Reply> replies = connection->take_replies();
  const std::string failure = connection->failure();
  give_back(node, std::move(connection));
  if (!failure.empty()) throw Error(Fault::Unavailable, "{}", failure);
  return std::move(replies.front());
} catch (const Error& error) {
  throw unreachable(node, error.what());
}

const Reply& Client::checked(const Reply& reply) const {
  if (!reply.is_error()) return reply;
  if (reply.text.find("OOM command not allowed") != std::string::npos) {
    throw Error(Fault::NoRoom, "the store at {} is out of memory; raise its maxmemory", source_);
  }
  constexpr size_t kLongest = 200;
  throw Error(Fault::Unavailable, "Redis at {} answered: {}", source_,
              printable(std::string_view(reply.text).substr(0, kLongest)));
}

const Endpoint& Client::Topology::master_of(uint16_t slot) const {
  // A slot that nobody serves goes to a neighbour, which says so.
  const auto after = masters.upper_bound(slot);
  return (after == masters.begin() ? after : std::prev(after))->second;
}

Client::Topology Client::read_topology(const Endpoint& node) {
  const Reply ranges = ask(node, {"CLUSTER", "SLOTS"});
  // Each single server has its own words for it, but all of them name the command.
  const bool names_cluster = strcasestr(ranges.text.c_str(), "cluster") != nullptr &&
                             ranges.text.find("max number of clients") == std::string::npos;
  if (node == url_.endpoint && names_cluster &&
      (ranges.is_error("ERR") || ranges.is_error("NOPERM"))) {
    return {.speaker = node, .masters = {{0, node}}};
  }
  Topology topology{.speaker = node, .is_cluster = true};
  for (const Reply& range : checked(ranges).items) {
    for (size_t i = 2; i < range.items.size(); ++i) {
      const Endpoint member = named_by(node, range.at(i).at(0).text, range.at(i).at(1).number());
      topology.nodes.insert(member);
      if (i == 2) topology.masters[static_cast<uint16_t>(range.at(0).number())] = member;
    }
  }
  if (topology.masters.empty()) throw unreachable(node, "its cluster has no slots assigned");
  return topology;
}

/// Asks `first`, the node that last answered, the others that it named, and the configured address.
std::shared_ptr<const Client::Topology> Client::discover(const Endpoint* first,
                                                         const Endpoint* failed) {
  std::vector<Endpoint> nodes;
  const auto consider = [&](const Endpoint& node) {
    if (std::find(nodes.begin(), nodes.end(), node) == nodes.end()) nodes.push_back(node);
  };
  if (first != nullptr) consider(*first);
  if (const std::lock_guard lock(mutex_); topology_) {
    consider(topology_->speaker);
    std::for_each(topology_->nodes.begin(), topology_->nodes.end(), consider);
  }
  consider(url_.endpoint);
  if (failed != nullptr && nodes.size() > 1) std::erase(nodes, *failed);
  for (size_t i = 0;; ++i) {
    try {
      auto topology = std::make_shared<const Topology>(read_topology(nodes[i]));
      const std::lock_guard lock(mutex_);
      std::erase_if(idle_, [&](const auto& pool) {
        return pool.first != url_.endpoint && !topology->nodes.contains(pool.first);
      });
      return topology_ = std::move(topology);
    } catch (const Error&) {
      if (i + 1 == nodes.size()) throw;
    }
  }
}

std::shared_ptr<const Client::Topology> Client::topology() {
  if (const std::lock_guard lock(mutex_); topology_) return topology_;
  return discover(nullptr);
}

bool Client::is_cluster() { return topology()->is_cluster; }

std::set<Endpoint> Client::masters() {
  const auto current = is_cluster() ? discover(nullptr) : topology();
  std::set<Endpoint> masters;
  for (const auto& range : current->masters) masters.insert(range.second);
  return masters;
}

/// Sends each errand once, to all the nodes at the same time.
void Client::deliver(std::span<Errand> errands, const Topology& topology) {
  struct Trip {
    std::vector<Errand*> errands;
    std::unique_ptr<Connection> connection;
  };
  std::map<Endpoint, Trip> trips;
  for (Errand& errand : errands) {
    errand.node = errand.importer.value_or(topology.master_of(errand.command->slot));
    errand.failure.clear();
    trips[errand.node].errands.push_back(&errand);
  }
  std::vector<Connection*> connections;
  for (auto& [node, trip] : trips) {
    try {
      trip.connection = borrow(node);
    } catch (const Error& error) {
      // Nothing is sent to any node, so that a batch with a master down changes nothing.
      for (Errand& errand : errands) {
        errand.node = node;
        errand.failure = error.what();
      }
      return;
    }
    for (const Errand* errand : trip.errands) errand->queue_on(*trip.connection);
    connections.push_back(trip.connection.get());
  }
  Connection::exchange(connections, timeout_);
  for (auto& [node, trip] : trips) {
    std::vector<Reply> replies = trip.connection->take_replies();
    size_t next = 0;
    bool demoted = false;
    for (Errand* errand : trip.errands) {
      if (errand->importer) ++next;
      if (next < replies.size()) {
        *errand->reply = std::move(replies[next++]);
        demoted = demoted || (errand->reply->is_error() &&
                              errand->reply->text.find("READONLY") != std::string::npos);
      } else {
        errand->failure = trip.connection->failure();
        errand->may_retry = errand->command->repeatable && !trip.connection->timed_out();
      }
    }
    // After a failover behind one name, only a new connection leads to the new master.
    if (!demoted) give_back(node, std::move(trip.connection));
  }
}

std::vector<Reply> Client::try_run(std::span<const Command> commands) {
  using std::chrono::steady_clock;
  std::vector<Reply> replies(commands.size());
  std::vector<Errand> errands;
  errands.reserve(commands.size());
  for (size_t i = 0; i < commands.size(); ++i) errands.push_back({&commands[i], &replies[i]});
  const auto deadline = steady_clock::now() + std::chrono::milliseconds(timeout_);
  bool has_failed = false;

  for (int round = 0; !errands.empty(); ++round) {
    const auto current = topology();
    deliver(errands, *current);
    std::vector<Errand> again;
    std::optional<Errand> failed;
    std::optional<Endpoint> informant;
    for (Errand& errand : errands) {
      const Reply& reply = *errand.reply;
      if (!errand.failure.empty()) {
        if (!failed || !errand.may_retry) failed = errand;
        errand.importer.reset();
      } else if (reply.is_error("NOSCRIPT") && errand.command->script != nullptr) {
        errand.sends_script = true;
      } else if (reply.is_error("ASK ") && current->is_cluster) {
        errand.importer = target_of(errand.node, reply.text);
      } else if (reply.is_error("MOVED ") || reply.is_error("TRYAGAIN")) {
        if (reply.is_error("MOVED ")) informant = errand.node;
        errand.importer.reset();
      } else {
        continue;
      }
      again.push_back(std::move(errand));
    }
    errands = std::move(again);

    if (failed) {
      // Even if this call must fail, the next should find the new master.
      if (current->is_cluster) discover(nullptr, &failed->node);
      if (!failed->may_retry || std::exchange(has_failed, true) || steady_clock::now() > deadline) {
        throw unreachable(failed->node, failed->failure);
      }
    } else if (informant && !discover(&*informant)->is_cluster) {
      throw Error(Fault::Unavailable,
                  "Redis at {} redirects, but does not name its nodes; allow CLUSTER SLOTS",
                  source_);
    }
    if (errands.empty() || round < 2) continue;
    if (steady_clock::now() > deadline) {
      throw Error(Fault::Unavailable, "a slot of the cluster at {} is still being moved", source_);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(std::min(round, 50)));
  }
  return replies;
}

std::vector<Reply> Client::run(std::span<const Command> commands) {
  std::vector<Reply> replies = try_run(commands);
  for (const Reply& reply : replies) checked(reply);
  return replies;
}

}  // namespace bloomgauge::redis
