#include "cli/serve.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/log.h"
#include "base/timeline.h"
#include "base/version.h"
#include "base/workers.h"
#include "cli/machine.h"
#include "cli/reloader.h"
#include "server/api.h"
#include "server/transport/server.h"
#include "storage/clock_file.h"

namespace bloomgauge {
namespace {

/// Leaves time to sync within the five seconds that a stop may take.
constexpr Millis kDrainFor = 3500;

/// Enough for the largest batches, as far as that fits beside the filters.
uint64_t default_request_memory(uint64_t max_memory) {
  constexpr uint64_t kOverhead = 100 * kMiB;
  const uint64_t beside = machine::memory() - std::min(machine::memory(), max_memory);
  const uint64_t spare = beside - std::min(beside, std::max(kOverhead, beside / 3));
  return std::max(32 * kMiB, std::min(std::clamp(max_memory / 6, 512 * kMiB, 4 * kGiB), spare));
}

/// How the process's descriptors are shared out.
struct Descriptors {
  explicit Descriptors(const ServeOptions& options) {
    constexpr size_t kMostThreads = 16;
    constexpr size_t kForEverythingElse = 24;
    const size_t limit = machine::raise_descriptor_limit();
    threads = options.threads != 0
                  ? options.threads
                  : std::clamp<size_t>(std::min(machine::cores(), limit / 32), 1, kMostThreads);
    data_files = std::clamp<size_t>(limit / 16, 1, 1024);
    const size_t kept = kForEverythingElse + Server::kSpareConnections + 2 * threads + data_files +
                        options.listen.size();
    connections = std::clamp<size_t>(limit - std::min(limit, kept), 1, limits::kConnections);
  }

  size_t threads;
  size_t data_files;
  size_t connections;
};

Server::Options server_options(const ServeOptions& options, const Descriptors& descriptors,
                               const ServerFiles& files) {
  Server::Options server{.tls = files.tls,
                         .threads = descriptors.threads,
                         .most_connections = descriptors.connections};
  for (const std::string& address : options.listen) {
    server.listeners.push_back(listen_on(address));
    if (server.listeners.back().reach == Reach::Network && options.token_file.empty() &&
        !options.no_auth) {
      throw Error(Fault::Invalid,
                  "{} can be reached from other machines; give --token-file FILE, or --no-auth to "
                  "let anyone there read and change everything",
                  address);
    }
  }
  if (!options.metrics_listen.empty()) {
    server.listeners.push_back(listen_on(options.metrics_listen));
    server.listeners.back().monitoring_only = true;
  }
  return server;
}

void log_listeners(const Server::Options& server) {
  for (const Listener& listener : server.listeners) {
    log::info("listening", {{"address", listener.address},
                            {"serves", listener.monitoring_only ? "metrics" : "api"},
                            {"tls", server.uses_tls(listener)}});
  }
}

sigset_t signal_set(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

/// Threads that start later inherit the mask, so these signals stay pending until `await_signal`.
void block_signals() {
  const sigset_t signals = signal_set({SIGTERM, SIGINT, SIGHUP});
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit is then an error, as a full disk is.
}

int await_signal(std::initializer_list<int> signals) {
  const sigset_t set = signal_set(signals);
  int signal = 0;
  sigwait(&set, &signal);
  return signal;
}

}  // namespace

void serve(const ServeOptions& options) {
  block_signals();
  machine::tune_allocator();
  const Descriptors descriptors(options);
  Budget memory(size_or(options.max_memory, "--max-memory", machine::memory() / 4 * 3));
  if (memory.limit() > machine::memory()) {
    log::warning("max_memory_too_high",
                 {{"max_memory_bytes", memory.limit()}, {"system_bytes", machine::memory()}});
  }
  Budget request_memory(size_or(options.max_request_memory, "--max-request-memory",
                                default_request_memory(memory.limit())));
  const uint64_t skip_log_size =
      size_or(options.skip_log_size, "--skip-log-size", options.in_memory ? 16 * kMiB : kGiB);
  const ServerFiles files(options);
  Server::Options listening = server_options(options, descriptors, files);

  Timeline clock;
  std::optional<DataDirectory> storage;
  if (!options.in_memory) {
    storage.emplace(
        DataDirectory::Options{options.data_dir, options.fsync == "always", descriptors.data_files},
        clock, memory);
  }
  SkipLog skips(storage ? storage->path() + "/skips" : "", skip_log_size, &clock);
  std::optional<ClockFile> clock_file;
  if (storage) {
    storage->when_full([&skips] { return skips.give_way(); });
    clock_file.emplace(storage->path(), clock);
  }
  redis::Sources sources(options.redis, request_memory);
  Reports reports(clock, storage ? storage->path() + "/reports" : "", options.report_limit);
  exact::Spill spill_in_memory(memory, {});
  Catalog catalog({clock, memory, storage ? storage->spill() : spill_in_memory, &skips},
                  storage ? &*storage : nullptr, sources.sequencer_factory());
  Backend backend{.catalog = catalog,
                  .skips = skips,
                  .storage = storage ? &*storage : nullptr,
                  .sources = sources,
                  .reports = reports,
                  .history = History(clock)};
  if (files.tls) backend.certificate_expiry = files.tls->expiry();
  Api api(backend, files.tokens);
  log_listeners(listening);
  Server server(std::move(listening), api, request_memory, backend.requests.connections);

  // On its own thread, so that a stop need not wait for a long load or reload. A SIGHUP that comes
  // during either is taken after it.
  std::thread([&] {
    ConfigApplier applier(catalog, storage ? storage->path() + "/applied-config.json" : "");
    try {
      if (storage) storage->load(catalog);
      if (files.config) applier.apply(*files.config);
    } catch (const std::exception& error) {
      log::write_text(fmt::format("bloomgauge: {}", error.what()));
      std::quick_exit(EXIT_FAILURE);
    }
    backend.ready = true;
    log::info("ready", {{"version", kVersion},
                        {"filters_and_caches", catalog.list().size()},
                        {"stored", storage.has_value()},
                        {"max_memory_bytes", memory.limit()},
                        {"max_connections", descriptors.connections},
                        {"threads", descriptors.threads}});
    const Reloader reloader{options, backend, api, server, applier};
    while (await_signal({SIGHUP}) == SIGHUP) reloader.reload();
  }).detach();
  // A pass of upkeep hangs if a filter's journal stalls. Later passes skip that filter as busy.
  constexpr size_t kMostPasses = 4;
  Workers passes(kMostPasses, kMostPasses);
  const Periodic upkeep(kSecond, [&] {
    clock.catch_up();
    passes.offer([&] { catalog.maintain(); });
    if (backend.history.is_due(clock.now()))
      backend.history.record(clock.now(), backend.statuses());
  });

  const int signal = await_signal({SIGTERM, SIGINT});
  log::info("stopping", {{"signal", signal == SIGINT ? "SIGINT" : "SIGTERM"}});
  server.drain(kDrainFor);
  for (const auto& holder : catalog.list()) holder->save_tallies(Patience::Brief);
  sources.close();
  reports.save();
  skips.close();
  const bool is_synced = !storage || storage->close();
  if (clock_file) clock_file->close();
  log::info("stopped", {{"synced", is_synced}});
  // The files are crash-safe, so nothing needs unwinding, and freeing a large cache takes seconds.
  std::quick_exit(is_synced ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace bloomgauge
