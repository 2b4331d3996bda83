// The routes that list, create, describe, change and delete filters and caches, and give the
// health of this server and of those that some of them live in.

#include <httplib.h>

#include "catalog/cache_operations.h"
#include "catalog/filter_operations.h"
#include "server/admin/control_plane.h"
#include "server/json.h"

namespace bloomgauge {
namespace {

IfPresent if_present_of(const Query& query) {
  const bool reset = query.flag("reset");
  const bool if_absent = query.flag("if_absent");
  if (reset && if_absent) throw Error(Fault::Invalid, "give reset or if_absent, not both");
  if (reset) return IfPresent::Reset;
  return if_absent ? IfPresent::Keep : IfPresent::MustMatch;
}

/// The refusal for a filter that lives elsewhere must not advise creating it here.
Status own_status(const Backend& backend, const std::string& name, Type type) try {
  return backend.catalog.current_status(name, type);
} catch (const Error& error) {
  if (error.fault() != Fault::NotFound || type != Type::Filter) throw;
  std::vector<Status> elsewhere = backend.reports.statuses();
  std::ranges::move(backend.sources.watched(), std::back_inserter(elsewhere));
  const auto found = std::ranges::find(elsewhere, name, &Status::name);
  if (found == elsewhere.end()) throw;
  throw Error(Fault::NotFound, "filter {} lives in {}, not here; GET /v1/filters has its status",
              name, found->place());
}

Route taking_settings(Route route) {
  route.require_size = require_settings_size;
  return route;
}

void add_common_routes(ControlPlane& plane, Backend& backend, Type type) {
  using enum Access;
  Catalog& catalog = backend.catalog;
  const std::string all = fmt::format("/v1/{}s", name_of(type));
  const std::string one = all + "/{name}";

  plane.add({"GET", all, Read}, [&backend, type](const httplib::Request&,
                                                 httplib::Response& response) {
    std::vector<Status> statuses = backend.statuses();
    std::erase_if(statuses, [type](const Status& status) { return status.settings.type != type; });
    ControlPlane::call().request.memory.charge(statuses.size() * 6 * kKiB);
    set_body(response, status_list_text(type, statuses, caller_contact()));
  });

  plane.add({"GET", one, Read},
            [&backend, type](const httplib::Request& request, httplib::Response& response) {
              set_status(response, own_status(backend, request.matches.str(1), type));
            });

  Route create = taking_settings({"PUT", one, Write, "reset if_absent"});
  create.creates = true;
  plane.add(create, [&catalog, type](const httplib::Request& request, httplib::Response& response) {
    const IfPresent if_present = if_present_of(ControlPlane::call().query);
    const Catalog::Created created =
        catalog.create(request.matches.str(1), parse_settings(request.body, type), if_present);
    response.status = created.is_new ? 201 : 200;
    set_status(response, created.holder->status());
  });

  plane.add(taking_settings({"PATCH", one, Write}),
            [&catalog, type](const httplib::Request& request, httplib::Response& response) {
              const std::string name = request.matches.str(1);
              catalog.find(name, type);  // An unknown name comes before a fault in the body.
              const auto holder = catalog.patch(name, type, parse_settings_edit(request.body));
              set_status(response, holder->status());
            });

  plane.add({"DELETE", one, Write}, [&catalog, type](const httplib::Request& request,
                                                     httplib::Response& response) {
    if (!request.body.empty() && request.body != "{}") {
      throw Error(Fault::Invalid,
                  "this deletes the whole {}, so it takes no body; to drop some keys, POST them to "
                  ".../{}",
                  name_of(type), type == Type::Cache ? "invalidate" : "remove");
    }
    catalog.erase(request.matches.str(1), type);
    set_body(response, "{\"deleted\":true}\n");
  });
}

}  // namespace

void add_catalog_routes(ControlPlane& plane, Backend& backend) {
  using enum Access;
  Catalog& catalog = backend.catalog;
  add_common_routes(plane, backend, Type::Filter);
  add_common_routes(plane, backend, Type::Cache);

  plane.add({"GET", "/v1/server", Read},
            [&backend](const httplib::Request&, httplib::Response& response) {
              set_body(response, assessment_text(backend.assessment()));
            });

  plane.add({"GET", "/v1/sources", Read},
            [&backend](const httplib::Request&, httplib::Response& response) {
              set_body(response, source_list_text(backend.sources.statuses()));
            });

  plane.add(taking_settings({"POST", "/v1/filters/{name}/rotate", Write}),
            [&catalog](const httplib::Request& request, httplib::Response& response) {
              const auto filter = catalog.find(request.matches.str(1), Type::Filter);
              Rotate rotate(parse_rotate_capacity(request.body));
              filter->run(rotate);
              set_body(response,
                       rotation_text(rotate.rotation(), filter->status(), caller_contact()));
            });

  plane.add({"POST", "/v1/caches/{name}/rebuild", Write},
            [&catalog](const httplib::Request& request, httplib::Response& response) {
              Rebuild rebuild;
              catalog.find(request.matches.str(1), Type::Cache)->run(rebuild);
              set_body(response,
                       fmt::format("{{\"result\":\"OK\",\"rebuilt\":{}}}\n", rebuild.live_keys()));
            });

  plane.add({"GET", "/v1/caches/{name}/fill", Read},
            [&catalog](const httplib::Request& request, httplib::Response& response) {
              const Status status = catalog.available_status(request.matches.str(1), Type::Cache);
              set_body(response, fmt::format("{{\"fill\":{}}}\n", status.fill.value_or(0)));
            });

  plane.add({"GET", "/v1/caches/{name}/stats", Read}, [&catalog](const httplib::Request& request,
                                                                 httplib::Response& response) {
    const Status status = catalog.available_status(request.matches.str(1), Type::Cache);
    const CacheStats stats = status.cache.value_or(Status::Contents()).stats;
    set_body(response,
             fmt::format(R"({{"hits":{},"bloom_misses":{},"misses":{},"bloom_fp":{}}}{})",
                         stats.hits, stats.bloom_misses, stats.misses, stats.misses, '\n'));
  });
}

}  // namespace bloomgauge
