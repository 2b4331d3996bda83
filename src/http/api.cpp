#include "http/api.h"

#include "base/log.h"
#include "base/text.h"
#include "http/batch.h"
#include "http/gzip.h"
#include "http/json.h"
#include "http/problem.h"

namespace bloomgauge {
namespace {

bool fits(const Path& path, const Path& pattern) {
  return path.has_key == pattern.has_key && path.name.empty() == pattern.name.empty() &&
         path.action == pattern.action && path.collection == pattern.collection;
}

bool is_monitoring_route(const Route& route) {
  return route.access == Access::Probe || route.access == Access::Scrape;
}

bool is_gzip(const Head& head, const Route& route) {
  if (head.content_encoding.empty() || equals_ignoring_case(head.content_encoding, "identity"))
    return false;
  if (equals_ignoring_case(head.content_encoding, "gzip") && !route.streams_body) return true;
  throw Error(Fault::UnsupportedEncoding, "Content-Encoding must be {}; got {}",
              route.streams_body ? "absent here" : "gzip, or absent", quote(head.content_encoding));
}

}  // namespace

Api::Api(Backend& backend, Tokens tokens) : backend_(backend), tokens_(std::move(tokens)) {
  for (const Route& route : all_routes()) {
    RequestMeter::Route& meter = backend_.requests.routes.emplace_back();
    meter.method = route.method;
    meter.pattern = route.pattern;
    entries_.push_back({route, Path::of(route.pattern), meter});
  }
}

std::string Api::methods_at(const Path& path) const {
  std::string methods;
  for (const Entry& entry : entries_) {
    if (fits(path, entry.path))
      methods.append(methods.empty() ? "" : ", ").append(entry.route.method);
  }
  return methods;
}

const Api::Entry& Api::match(const Request& request, const Path& path) const {
  refuse_stray_slash(path);
  const std::string_view method = request.head.method == "HEAD" ? "GET" : request.head.method;
  for (const Entry& entry : entries_) {
    if (entry.route.method != method || !fits(path, entry.path)) continue;
    if (request.listener.monitoring_only && !is_monitoring_route(entry.route)) break;
    return entry;
  }
  if (request.listener.monitoring_only) {
    throw Error(Fault::NotFound, "this listener serves only GET /metrics, /healthz and /readyz");
  }
  if (const std::string methods = methods_at(path); !methods.empty()) {
    throw Error(Fault::WrongMethod, "this route takes {}, not {}", methods, quote(method));
  }
  std::string_view target = request.head.target;
  throw Error(Fault::NotFound, "there is no route {}; see /openapi.json",
              quote(take_until(target, '?')));
}

Call Api::call_for(const Request& request, const Route& route, const Path& path) const {
  if (request.past_connection_limit != 0 && !is_monitoring_route(route)) {
    throw too_many_connections(request.past_connection_limit);
  }
  authorize(request, route.access, tokens_);
  if (route.access == Access::Read || route.access == Access::Write) backend_.require_ready();
  Call call{backend_,
            request.head,
            request.body,
            request.memory,
            request.upload,
            path.collection == "caches" ? Type::Cache : Type::Filter,
            percent_decode(path.name, false),
            {},
            Query(path.query, route.parameters)};
  call.key = key_of(path, call.query);
  return call;
}

Intake Api::admit(const Request& request) {
  const Path path = Path::of(request.head.target);
  const Route& route = match(request, path).route;
  const Call call = call_for(request, route, path);
  if (is_gzip(request.head, route)) return {};
  if (route.streams_body) return {.upload = routes::begin_upload(call)};
  if (route.handler == routes::put_one) return {.require_size = require_value_size};
  const bool takes_settings = route.handler == routes::create || route.handler == routes::patch ||
                              route.handler == routes::rotate;
  return {.require_size = takes_settings ? require_settings_size : nullptr};
}

Reply Api::run(const Request& request, const Route& route, const Path& path) const {
  Call call = call_for(request, route, path);
  std::string uncompressed;
  if (is_gzip(request.head, route)) {
    about_to_block();
    call.body = uncompressed = gunzip(request.body, request.memory);
  }
  // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): it does not follow the exception.
  for (const uint64_t charged = request.memory.charged();; request.memory.return_to(charged)) {
    try {
      return route.handler(call);
    } catch (const Replaced&) {
      // The name now stands for another filter, or for none.
    }
  }
}

Reply Api::handle(const Request& request) {
  const Path path = Path::of(request.head.target);
  const Entry* entry = nullptr;
  Reply reply;
  try {
    entry = &match(request, path);
    reply = run(request, entry->route, path);
  } catch (const Error& error) {
    reply = problem(error);
    if (error.fault() == Fault::WrongMethod) reply.headers.emplace_back("Allow", methods_at(path));
  } catch (const std::bad_alloc&) {
    reply = problem(
        {Fault::NoRoom, "the system has no more memory; lower --max-memory to what it has"});
  } catch (const std::exception& error) {
    log::error("request_failed",
               {{"route", entry != nullptr ? entry->route.pattern : ""}, {"reason", error.what()}});
    reply = problem({Fault::Internal, "an unexpected error; the server's log has the reason"});
  }
  if (entry != nullptr) entry->meter.observe(std::chrono::steady_clock::now() - request.arrived);
  return counted(std::move(reply));
}

Reply Api::refuse(const Error& error) { return counted(problem(error)); }

Reply Api::counted(Reply reply) {
  backend_.requests.responses.at(static_cast<size_t>(reply.status / 100))
      .fetch_add(1, std::memory_order_relaxed);
  return reply;
}

bool Api::is_monitoring(const Head& head) const {
  return Path::of(head.target).collection == "/metrics";
}

}  // namespace bloomgauge
