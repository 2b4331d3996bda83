#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "redis/client/command.h"
#include "redis/client/pool.h"
#include "redis/client/topology.h"

namespace bloomgauge::redis {

/// The commands of one call, and what has become of them so far.
struct Batch {
  std::span<const Command> commands;
  std::vector<Command> storage;  ///< Holds `commands`, unless the caller waits and holds them.
  Lane lane = Lane::Send;
  std::optional<uint64_t> expected_server;
  std::function<void(Outcome)> done;

  Instant deadline;
  size_t unfinished_pipelines = 0;
  Outcome outcome;
};

/// Takes each command to the master of its slot, through redirects and failovers. Used only on the
/// I/O thread.
class Router final : private Discovery::Observer {
 public:
  /// Gets null, and the reason, if the topology cannot be found.
  using TopologyHandler = std::function<void(const Topology*, const Failure*)>;

  Router(IoThread& io, Url url, const std::string& ca_file, Millis timeout, bool allows_replica);

  void start(const std::shared_ptr<Batch>& batch);
  /// Sends one command to one node, once.
  void ask(const Endpoint& node, const Words& command, Connection::Handler handler);
  /// Asks a cluster afresh.
  void find_topology(TopologyHandler handler);
  /// Fails all that is under way, and all that comes later.
  void shut_down();

 private:
  /// The commands of a batch that share a slot, which must run in order.
  struct Pipeline;
  using PipelinePtr = std::shared_ptr<Pipeline>;

  void dispatch(const PipelinePtr& pipeline);
  void send_on(Connection& connection, const PipelinePtr& pipeline);
  void on_response(Connection& connection, const PipelinePtr& pipeline, Response response);
  bool redirect_to_known_importer(Pipeline& pipeline) const;
  /// Sends it again soon, or fails it if that cannot help or its time is up.
  void retry(const PipelinePtr& pipeline, const Failure& failure,
             const std::optional<Endpoint>& informant = {});
  void resume_retries();
  void finish(Pipeline& pipeline, const Failure* failure = nullptr);

  Connection& connection_to(const Endpoint& node, Lane lane);
  bool is_cluster() const { return topology_ && topology_->is_cluster; }
  bool can_fail_over() const { return topology_ && (is_cluster() || pool_.url().uses_sentinel()); }
  void on_discovered(Topology topology) override;
  void on_discovery_failed(const Failure& failure) override;
  void on_tick();

  IoThread& io_;
  const Millis timeout_;
  const bool allows_replica_;
  Pool pool_;
  std::unique_ptr<Discovery> discovery_;
  std::optional<Topology> topology_;
  std::vector<TopologyHandler> awaiting_topology_;
  /// Where ASK has sent each key, for slots that are being moved.
  std::map<uint16_t, std::map<std::string, Endpoint>> importers_;
  std::vector<PipelinePtr> retries_;
  std::optional<Failure> shutdown_;
  IoThread::Timer retry_timer_;
  IoThread::Timer tick_;
};

}  // namespace bloomgauge::redis
