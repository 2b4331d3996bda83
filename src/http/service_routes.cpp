#include "http/gzip.h"
#include "http/routes.h"
#include "metrics/scrape.h"

namespace bloomgauge {

std::vector<Status> Backend::statuses() const {
  std::vector<Status> all;
  for (const auto& resource : registry.list()) all.push_back(resource->recent_status());
  if (sources != nullptr) sources->append_watched(all);
  return all;
}

void Backend::require_ready() const {
  if (!ready) throw Error(Fault::Unavailable, "stored data is still loading; try again");
}

namespace routes {

Reply metrics(const Call& call) {
  about_to_block();
  const Backend& backend = call.backend;
  const Environment& environment = backend.registry.environment();
  Reply reply{.content_type = "text/plain; version=0.0.4; charset=utf-8"};
  reply.body =
      serialize({.time = SystemClock().now(),
                 .ready = backend.ready,
                 .filters = backend.statuses(),
                 .memory = environment.memory,
                 .request_memory = call.memory.budget(),
                 .requests = backend.requests,
                 .storage = backend.storage != nullptr ? std::optional(backend.storage->status())
                                                       : std::nullopt,
                 .skip_log = backend.skips.status(),
                 .sources = backend.sources != nullptr ? backend.sources->statuses()
                                                       : std::vector<redis::SourceStatus>()});
  if (call.head.accepts_gzip) {
    reply.body = gzip(reply.body);
    reply.headers.emplace_back("Content-Encoding", "gzip");
  }
  return reply;
}

Reply healthz(const Call& /*call*/) { return {.content_type = kText, .body = "ok\n"}; }

Reply readyz(const Call& call) {
  call.backend.require_ready();
  return {.content_type = kText, .body = "ok\n"};
}

}  // namespace routes
}  // namespace bloomgauge
