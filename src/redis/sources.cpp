#include "redis/sources.h"

#include "base/units.h"
#include "redis/chores.h"
#include "redis/shared_cache.h"
#include "redis/shared_filter.h"
#include "redis/watcher.h"

namespace bloomgauge::redis {
namespace {

std::shared_ptr<Resource> make_in(Store* store, const std::string& name, const Settings& settings,
                                  const Environment& environment) {
  if (settings.type == Type::Cache) {
    return std::make_shared<SharedCache>(name, settings, environment, store);
  }
  return std::make_shared<SharedFilter>(name, settings, environment, store);
}

}  // namespace

/// The store, and the threads that keep this sidecar in step with it. Each job has its own, so
/// that a long rebuild never delays the reading of a log.
struct Sources::Sharing {
  Sharing(Url url, const Client::Options& options) : store(std::move(url), options) {
    pinger.wake();
  }

  void ping() try {
    store.ping();
    link.succeeded();
  } catch (const Error& error) {
    link.failed(error.what());
  }

  Store store;
  Link link{store.client().source(), "store"};
  Periodic pinger{kSecond, [this] { ping(); }};
  Chores<Resource> definitions{kSecond, &Resource::consult_store};
  Chores<SharedCache> logs{SharedCache::kMostLag / 10, &SharedCache::catch_up};
  Chores<SharedCache> rebuilds{SharedCache::kMostLag / 10, &SharedCache::rebuild_if_due};
};

Sources::Sources(const SourceOptions& options) {
  const Client::Options client{options.ca_file, parse_duration(options.timeout, "--redis-timeout")};
  const Watcher::Options watching{options.watch_match, options.watch_limit,
                                  parse_duration(options.watch_interval, "--watch-interval")};
  std::map<std::string, Url> watched;
  for (const std::string& text : options.watch) {
    if (text.empty()) continue;
    const Url url = Url::parse(text, "--watch");
    if (!watched.emplace(url.source(), url).second) {
      throw Error(Fault::Invalid, "--watch names {} twice", url.source());
    }
  }
  if (!options.store.empty()) {
    sharing_ = std::make_unique<Sharing>(Url::parse(options.store, "--store"), client);
  }
  for (const auto& entry : watched) {
    watchers_.push_back(std::make_unique<Watcher>(entry.second, client, watching));
  }
}

Sources::~Sources() = default;

Factory Sources::factory() {
  if (!sharing_) return {};
  return [&sharing = *sharing_](const auto&... arguments) {
    auto resource = make_in(&sharing.store, arguments...);
    sharing.definitions.add(resource);
    if (const auto cache = std::dynamic_pointer_cast<SharedCache>(resource)) {
      sharing.logs.add(cache);
      sharing.rebuilds.add(cache);
    }
    return resource;
  };
}

Factory Sources::factory_without_store() {
  return [](const auto&... arguments) { return make_in(nullptr, arguments...); };
}

void Sources::append_watched(std::vector<Status>& statuses) const {
  // The store may be watched too, and two series must not have the same labels.
  std::set<std::pair<std::string, std::string>> shared;
  for (const Status& status : statuses) {
    if (status.settings.shared) shared.emplace(status.source, status.name);
  }
  for (const auto& watcher : watchers_) {
    for (Status& status : watcher->statuses()) {
      if (!shared.contains({status.source, status.name})) statuses.push_back(std::move(status));
    }
  }
}

std::vector<SourceStatus> Sources::statuses() const {
  std::vector<SourceStatus> all;
  all.reserve(watchers_.size() + 1);
  for (const auto& watcher : watchers_) all.push_back(watcher->source_status());
  if (sharing_) all.push_back(sharing_->link.status());
  return all;
}

}  // namespace bloomgauge::redis
