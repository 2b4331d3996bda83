#include "redis/client/client.h"

#include <future>
#include <utility>
#include <variant>

#include "redis/client/router.h"

namespace bloomgauge::redis {
namespace {

/// Runs `begin` on the I/O thread, and waits until the function that it is given gets a result or
/// an Error.
template <class Result, class Begin>
Result wait_for(IoThread& io, Begin begin) {
  if (io.is_current()) throw Error(Fault::Internal, "the I/O thread must not wait for Redis");
  using Either = std::variant<Result, Error>;
  auto promise = std::make_shared<std::promise<Either>>();
  std::future<Either> future = promise->get_future();
  io.post([begin, promise = std::move(promise)] {
    begin([promise](Either result) { promise->set_value(std::move(result)); });
  });
  Either result = future.get();
  if (const Error* error = std::get_if<Error>(&result)) throw *error;
  return std::get<Result>(std::move(result));
}

Topology wait_for_topology(IoThread& io, Router& router) {
  return wait_for<Topology>(io, [&router](auto give) {
    router.find_topology([give](const Topology* topology, const Failure* failure) {
      topology != nullptr ? give(*topology) : give(failure->error());
    });
  });
}

}  // namespace

Client::Client(Url url, const Options& options)
    : source_(url.source()),
      timeout_(options.timeout),
      io_(std::make_unique<IoThread>()),
      router_(std::make_unique<Router>(*io_, std::move(url), options.ca_file, options.timeout,
                                       options.allows_replica)) {}

Client::~Client() {
  io_->stop([this] { router_->shut_down(); });
}

void Client::send(std::vector<Command> commands, std::function<void(Outcome)> done,
                  std::optional<uint64_t> expected_server) {
  auto batch = std::make_shared<Batch>(Batch{
      .storage = std::move(commands), .expected_server = expected_server, .done = std::move(done)});
  batch->commands = batch->storage;
  io_->post([this, started = std::move(batch)] { router_->start(started); });
}

std::vector<Reply> Client::try_run(std::span<const Command> commands) {
  return wait_for<std::vector<Reply>>(*io_, [this, commands](auto give) {
    const auto done = [give](Outcome outcome) {
      outcome.failure ? give(*outcome.failure) : give(std::move(outcome.replies));
    };
    router_->start(
        std::make_shared<Batch>(Batch{.commands = commands, .lane = Lane::Blocking, .done = done}));
  });
}

std::vector<Reply> Client::run(std::span<const Command> commands) {
  std::vector<Reply> replies = try_run(commands);
  for (const Reply& reply : replies) checked(reply);
  return replies;
}

const Reply& Client::checked(const Reply& reply) const {
  if (!reply.is_error()) return reply;
  if (reply.text.find("OOM command not allowed") != std::string::npos) {
    throw Error(Fault::NoRoom, "the store at {} is out of memory; raise its maxmemory", source_);
  }
  throw Failure::answered(Failure::Kind::Final, source_, reply).error();
}

std::set<Endpoint> Client::masters() { return wait_for_topology(*io_, *router_).masters(); }

bool Client::is_cluster() { return wait_for_topology(*io_, *router_).is_cluster; }

Reply Client::ask(const Endpoint& node, const Words& command) {
  return wait_for<Reply>(*io_, [&](auto give) {
    router_->ask(node, command, [give](Response response) {
      response.failure ? give(response.failure->error()) : give(std::move(response.replies[0]));
    });
  });
}

}  // namespace bloomgauge::redis
