#include "redis/client/router.h"

#include <algorithm>
#include <utility>

#include "redis/client/cluster_discovery.h"
#include "redis/client/sentinel_discovery.h"

namespace bloomgauge::redis {
namespace {

constexpr Millis kRetryPause = 20;

bool is_from_replica(const Reply& reply) {
  // Redis 6 wraps the error of a script's first write in its own.
  return reply.is_error("READONLY") || reply.is_error("MASTERDOWN") ||
         (reply.is_error("ERR Error running script") &&
          reply.text.find("-READONLY ") != std::string::npos);
}

/// Whether the command did not run, and may if it is sent again.
bool is_refused(const Reply& reply) {
  return reply.is_error("MOVED ") || reply.is_error("ASK ") || is_transient_refusal(reply) ||
         is_from_replica(reply);
}

}  // namespace

struct Router::Pipeline {
  std::shared_ptr<Batch> batch;
  uint16_t slot = 0;
  std::vector<size_t> indices;  ///< Into the batch's commands.
  size_t answered = 0;
  /// After an ASK, the node for the next `redirected` commands. The others wait for those.
  std::optional<Endpoint> importer;
  size_t redirected = 0;

  size_t unanswered() const { return indices.size() - answered; }
  /// How many commands the next attempt sends.
  size_t attempt_size() const { return importer ? redirected : unanswered(); }
  /// Counts from the first that is unanswered.
  const Command& command(size_t i) const { return batch->commands[indices[answered + i]]; }
};

Router::Router(IoThread& io, Url url, const std::string& ca_file, Millis timeout,
               bool allows_replica)
    : io_(io),
      timeout_(timeout),
      allows_replica_(allows_replica && !url.uses_sentinel()),
      pool_(io, std::move(url), ca_file, timeout),
      retry_timer_(io, [this] { resume_retries(); }),
      tick_(io, [this] { on_tick(); }) {
  Observer& observer = *this;
  if (pool_.url().uses_sentinel()) {
    discovery_ = std::make_unique<SentinelDiscovery>(pool_, observer);
  } else {
    discovery_ = std::make_unique<ClusterDiscovery>(io, pool_, observer);
  }
}

void Router::start(const std::shared_ptr<Batch>& batch) {
  if (batch->commands.empty()) return batch->done({});
  batch->deadline = from_now(timeout_);
  batch->outcome.replies.resize(batch->commands.size());
  std::map<uint16_t, PipelinePtr> pipelines;
  for (size_t i = 0; i < batch->commands.size(); ++i) {
    const uint16_t slot = slot_of(batch->commands[i].key());
    PipelinePtr& pipeline = pipelines[slot];
    if (!pipeline) pipeline = std::make_shared<Pipeline>(Pipeline{batch, slot});
    pipeline->indices.push_back(i);
  }
  batch->unfinished_pipelines = pipelines.size();
  for (const auto& entry : pipelines) dispatch(entry.second);
}

void Router::dispatch(const PipelinePtr& pipeline) {
  if (shutdown_) return finish(*pipeline, &*shutdown_);
  if (!topology_) {
    return find_topology([this, pipeline](const Topology*, const Failure* failure) {
      failure != nullptr ? retry(pipeline, *failure) : dispatch(pipeline);
    });
  }
  const Endpoint& node =
      pipeline->importer ? *pipeline->importer : topology_->master_of(pipeline->slot);
  Connection& connection = connection_to(node, pipeline->batch->lane);
  if (connection.is_open()) return send_on(connection, pipeline);
  // The master may have changed by the time that it is open, so the choice is made again.
  connection.when_open([this, pipeline](Connection&, const std::optional<Failure>& failure) {
    failure ? retry(pipeline, *failure) : dispatch(pipeline);
  });
}

Connection& Router::connection_to(const Endpoint& node, Lane lane) {
  // A replica in a cluster redirects by itself.
  const bool needs_master = !allows_replica_ && !is_cluster();
  return pool_.get(node, lane,
                   needs_master ? Connection::Peer::Master : Connection::Peer::AnyServer);
}

void Router::send_on(Connection& connection, const PipelinePtr& pipeline) {
  Batch& batch = *pipeline->batch;
  if (batch.outcome.failure || batch.outcome.is_other_server) return finish(*pipeline);
  if (batch.expected_server && *batch.expected_server != connection.server()) {
    if (redirect_to_known_importer(*pipeline)) return dispatch(pipeline);
    batch.outcome.is_other_server = true;
    batch.outcome.server = connection.server();
    return finish(*pipeline);
  }
  for (size_t i = 0; i < pipeline->attempt_size(); ++i) {
    if (pipeline->importer) connection.append({"ASKING"});
    connection.append(pipeline->command(i).words);
  }
  connection.submit([this, &connection, pipeline](Response response) {
    on_response(connection, pipeline, std::move(response));
  });
}

/// A caller that expects the importer of a slot cannot reach it by way of the slot's master. It may
/// go there directly for keys that the master has already redirected.
bool Router::redirect_to_known_importer(Pipeline& pipeline) const {
  const auto keys = importers_.find(pipeline.slot);
  if (pipeline.importer || keys == importers_.end()) return false;
  for (pipeline.redirected = 0; pipeline.redirected < pipeline.unanswered();
       ++pipeline.redirected) {
    const auto known = keys->second.find(pipeline.command(pipeline.redirected).key());
    if (known == keys->second.end()) break;
    pipeline.importer = known->second;
  }
  return pipeline.importer.has_value();
}

void Router::on_response(Connection& connection, const PipelinePtr& pipeline, Response response) {
  Outcome& outcome = pipeline->batch->outcome;
  std::vector<Reply>& replies = response.replies;
  size_t sent = pipeline->attempt_size();
  const bool was_asking = std::exchange(pipeline->importer, std::nullopt).has_value();
  if (was_asking) {  // Drops the replies to ASKING.
    for (size_t i = 1; i < replies.size(); i += 2) replies[i / 2] = std::move(replies[i]);
    replies.resize(replies.size() / 2);
  }
  if (std::ranges::any_of(replies, is_from_replica)) connection.note_replica();

  // Replies count up to the first refusal. What follows must run again, to keep the order.
  size_t accepted = 0;
  while (accepted < replies.size() && !connection.is_replica() && !is_refused(replies[accepted])) {
    outcome.replies[pipeline->indices[pipeline->answered++]] = std::move(replies[accepted++]);
    if (!outcome.is_other_server) outcome.server = connection.server();
  }
  if (pipeline->unanswered() == 0) return finish(*pipeline);
  if ((sent -= accepted) == 0) return dispatch(pipeline);

  const std::span<const Reply> rest = std::span(replies).subspan(accepted);
  const Endpoint& node = connection.endpoint();
  const Failure failure = response.failure          ? *response.failure
                          : connection.is_replica() ? connection.replica_failure()
                                                    : Failure::answered(Failure::Kind::Transient,
                                                                        node.text(), rest.front());
  for (size_t i = 0; i < sent && response.was_sent; ++i) {
    const bool may_have_run = i >= rest.size() || !is_refused(rest[i]);
    if (may_have_run && !pipeline->command(i).repeatable) return finish(*pipeline, &failure);
  }

  if (rest.empty() || !(rest.front().is_error("ASK ") || rest.front().is_error("MOVED "))) {
    return retry(pipeline, failure);
  }
  if (rest.front().is_error("MOVED ") || was_asking || !is_cluster()) {
    importers_.erase(pipeline->slot);
    if (is_cluster()) return retry(pipeline, failure, node);
    return retry(pipeline,
                 {Failure::Kind::Transient,
                  fmt::format("Redis at {} redirects, but does not name its nodes; allow CLUSTER "
                              "SLOTS",
                              node.text())},
                 node);
  }
  const Endpoint importer = redirect_target(node, rest.front().text);
  size_t& count = pipeline->redirected = 0;
  for (; count < rest.size() && rest[count].text == rest.front().text && rest[count].is_error();
       ++count) {
    if (pipeline->batch->lane != Lane::Send) continue;
    importers_[pipeline->slot][pipeline->command(count).key()] = importer;
  }
  pipeline->importer = importer;
  dispatch(pipeline);
}

void Router::retry(const PipelinePtr& pipeline, const Failure& failure,
                   const std::optional<Endpoint>& informant) {
  if (shutdown_) return finish(*pipeline, &*shutdown_);
  pipeline->importer.reset();
  // Even if this call must fail, the next should find the new master.
  if (!retry_timer_.is_set()) {
    retry_timer_.set(from_now(kRetryPause));
    if (informant || can_fail_over()) discovery_->refresh(informant);
  }
  const bool may_help = failure.kind == Failure::Kind::Transient ||
                        (failure.kind == Failure::Kind::Down && can_fail_over());
  if (!may_help || from_now() >= pipeline->batch->deadline) return finish(*pipeline, &failure);
  retries_.push_back(pipeline);
}

void Router::resume_retries() {
  for (const PipelinePtr& pipeline : std::exchange(retries_, {})) dispatch(pipeline);
}

void Router::finish(Pipeline& pipeline, const Failure* failure) {
  Outcome& outcome = pipeline.batch->outcome;
  if (failure != nullptr && !outcome.failure) outcome.failure = failure->error();
  if (--pipeline.batch->unfinished_pipelines != 0) return;
  if (outcome.failure) outcome.is_other_server = false;
  if (outcome.failure || outcome.is_other_server) outcome.replies.clear();
  io_.post([batch = pipeline.batch] { batch->done(std::move(batch->outcome)); });
}

void Router::ask(const Endpoint& node, const Words& command, Connection::Handler handler) {
  if (shutdown_) return handler({.failure = shutdown_});
  Connection& connection = connection_to(node, Lane::Blocking);
  connection.call({command}, [&connection, handle = std::move(handler)](Response response) {
    if (connection.is_replica()) response.failure = connection.replica_failure();
    handle(std::move(response));
  });
}

void Router::find_topology(TopologyHandler handler) {
  if (shutdown_) return handler(nullptr, &*shutdown_);
  if (topology_ && !topology_->is_cluster) return handler(&*topology_, nullptr);
  awaiting_topology_.push_back(std::move(handler));
  discovery_->refresh({});
}

void Router::on_discovered(Topology topology) {
  if (shutdown_) return;
  const bool has_changed = topology_ != topology;
  std::erase_if(importers_, [&](const auto& entry) {
    return topology_ && topology_->master_of(entry.first) != topology.master_of(entry.first);
  });
  topology_ = topology;
  pool_.set_hostnames(topology.hostnames);
  if (!tick_.is_set() && can_fail_over()) tick_.set(from_now(kSecond));

  // A former master in a cluster is left to redirect what it was sent, unless it is stuck. Any
  // other would go on accepting writes that are bound to be lost.
  const std::set<Endpoint> masters = topology.masters();
  pool_.close_if(
      [&](const Connection& connection, Lane lane) {
        if (lane == Lane::Discovery) return !can_fail_over();
        return !masters.contains(connection.endpoint()) &&
               (!topology.is_cluster || connection.is_stalled());
      },
      [](const Endpoint& node) {
        return Failure::unreachable(Failure::Kind::Transient, node, "it is no longer the master");
      });
  for (const auto& handler : std::exchange(awaiting_topology_, {})) handler(&topology, nullptr);
  if (has_changed) resume_retries();
}

void Router::on_discovery_failed(const Failure& failure) {
  for (const auto& handler : std::exchange(awaiting_topology_, {})) handler(nullptr, &failure);
}

void Router::on_tick() {
  tick_.set(from_now(kSecond));
  if (pool_.url().uses_sentinel() || pool_.has_stalled()) discovery_->refresh({});
}

void Router::shut_down() {
  const Failure& failure =
      shutdown_.emplace(Failure{Failure::Kind::Final, "bloomgauge is stopping"});
  tick_.cancel();
  // A discovery that loses one node asks the next, so this goes on until none is left.
  for (bool has_closed = true; std::exchange(has_closed, false);) {
    pool_.close_if([&](const Connection&, Lane) { return has_closed = true; },
                   [&](const Endpoint&) { return failure; });
  }
  on_discovery_failed(failure);
  resume_retries();
}

}  // namespace bloomgauge::redis
