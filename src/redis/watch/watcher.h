#pragma once

#include <deque>
#include <map>

#include "base/mutex.h"
#include "base/periodic.h"
#include "redis/client/client.h"
#include "redis/link.h"
#include "structure/status.h"

namespace bloomgauge::redis {

/// Finds the Bloom and cuckoo filters of one server or cluster, and keeps their status. It sends
/// only read-only commands, from a thread of its own; no call here waits for the network.
class Watcher {
 public:
  struct Options {
    std::string pattern;
    size_t most_filters;
    Millis interval;
    /// For the filters that state none.
    double target_fp_rate;
  };

  Watcher(Url url, const Client::Options& client, Options options);

  /// As of the last poll. Empty while the server is down.
  std::vector<Status> statuses() const;
  SourceStatus source_status() const;

 private:
  /// One poll's answers for keys that were never added.
  struct Probes {
    // What the filter held then, and its size.
    uint64_t items;
    uint64_t bytes;
    FpMeter::Counts counts;
  };
  struct Watched {
    Kind kind;
    std::deque<Probes> probes;
  };
  /// A SCAN of one master, for one type or for all, which may take many polls.
  struct Search {
    std::string cursor = "0";
    bool overflowing = false;
    bool overflowed = false;  ///< In its last whole pass.
  };

  void poll();
  void discover();
  bool is_kvrocks(const Endpoint& master);
  /// The server picks out the keys of one type. Returns its error, or nil.
  Reply search_by_type(const Endpoint& master, const std::string& type, Kind kind);
  /// Kvrocks reads on until it has found COUNT keys that match, however long that takes. So this
  /// asks it for keys of any type, and then for the type of each.
  void search_key_by_key(const Endpoint& master);
  void admit(const std::string& key, Kind kind, Search& search);
  /// Takes the cursor from a page. Returns whether the pass goes on.
  static bool turn_page(Search& search, const Reply& page);
  /// The lowest cf-max-expansions among the masters, if any tells.
  std::optional<uint64_t> ask_most_layers();
  /// Nothing if the key is no longer such a filter.
  std::optional<Status> read(const std::string& key, Watched& watched,
                             std::optional<uint64_t> most_layers);
  static Measurement measure_with(Watched& watched, const Status& status, const Reply& answers);

  Client client_;
  const Options options_;
  Link link_;
  std::map<std::string, Watched> watched_;
  std::map<std::pair<Endpoint, std::string>, Search> searches_;
  std::atomic<bool> over_limit_{false};

  mutable Mutex mutex_;
  std::vector<Status> statuses_ GUARDED_BY(mutex_);
  Periodic poller_;
};

}  // namespace bloomgauge::redis
