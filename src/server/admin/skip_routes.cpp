// The route that searches the skip log.

#include <httplib.h>

#include "base/text.h"
#include "server/admin/control_plane.h"
#include "server/json.h"
#include "server/keys/batch.h"
#include "server/transport/limits.h"

namespace bloomgauge {
namespace {

void send_skips(Backend& backend, const httplib::Request& request, httplib::Response& response) {
  const std::string name = request.matches.str(1);
  const uint64_t seed = backend.catalog.available_status(name, Type::Filter).settings.seed;
  const auto time = [&](const char* field, Millis otherwise) {
    if (!request.has_param(field)) return otherwise;
    return parse_time(request.get_param_value(field), field, SystemClock().now());
  };
  SkipQuery query{.filter = name, .since = time("since", 0), .until = time("until", kNever)};
  if (request.has_param("key")) {
    const std::string key = request.get_param_value("key");
    require_key(key, "key", 0);
    query.key = hash_key(key, seed);
  }
  if (request.has_param("limit")) {
    const std::string limit = request.get_param_value("limit");
    query.limit = parse_number<size_t>(limit).value_or(0);
    if (query.limit < 1 || query.limit > limits::kSkips) {
      throw Error(Fault::Invalid, "limit must be a whole number from 1 to {}; got {}",
                  limits::kSkips, quote(limit));
    }
  }
  Allowance& memory = ControlPlane::call().request.memory;
  memory.charge(SkipLog::kSearchBytes + query.limit * 2 * kKiB);
  const SkipLog::Found found = backend.skips.search(query);
  memory.charge(found.text_bytes * 8);
  set_body(response, skips_text(found, backend.skips.status()));
}

}  // namespace

void add_skip_routes(ControlPlane& plane, Backend& backend) {
  plane.add({"GET", "/v1/filters/{name}/skips", Access::Read, "key since until limit"},
            [&backend](const httplib::Request& request, httplib::Response& response) {
              send_skips(backend, request, response);
            });
}

}  // namespace bloomgauge
