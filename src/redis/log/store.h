#pragma once

#include <memory>
#include <vector>

#include "base/mutex.h"
#include "base/periodic.h"
#include "base/workers.h"
#include "catalog/sharing.h"
#include "redis/client/client.h"
#include "redis/link.h"

namespace bloomgauge::redis {

class Replica;

/// The server that --store names, and what this sidecar's shared filters and caches have in
/// common. Thread-safe.
class Store {
 public:
  /// Snapshots that are on their way are charged to `buffers`.
  Store(const Url& url, const Client::Options& options, Budget& buffers);

  /// A SequencerFactory.
  std::shared_ptr<Sequencer> make_sequencer(Catalog& catalog, const std::shared_ptr<Holder>& holder,
                                            const Bookmark* bookmark);
  SourceStatus status() const;
  /// For a clean stop, once no more requests are answered.
  void close() EXCLUDES(mutex_);

  // These are for its replicas.
  Client& client() { return client_; }
  Budget& buffers() { return buffers_; }
  Workers& workers() { return workers_; }
  Rollbacks& rollbacks() { return rollbacks_; }
  /// How the server's configuration could lose data, or empty.
  std::string warning() const EXCLUDES(mutex_);
  void enlist(std::shared_ptr<Replica> replica) EXCLUDES(mutex_);

 private:
  void tick() EXCLUDES(mutex_);
  void inspect() EXCLUDES(mutex_);

  Budget& buffers_;
  Client client_;
  Link link_;
  Rollbacks rollbacks_;
  Workers workers_;
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<Replica>> replicas_ GUARDED_BY(mutex_);
  std::string warning_ GUARDED_BY(mutex_);
  Periodic ticks_;
  Periodic inspections_;
};

}  // namespace bloomgauge::redis
