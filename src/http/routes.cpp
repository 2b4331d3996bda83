#include "http/routes.h"

namespace bloomgauge {

std::span<const Route> all_routes() {
  using enum Access;
  using namespace routes;
  // Matched in order, so the busiest come first.
  static constexpr std::array kRoutes = std::to_array<Route>({
      {"GET", "/v1/filters/{name}/keys/{key}", Read, check_one, "context skip_log"},
      {"PUT", "/v1/filters/{name}/keys/{key}", Write, add_one, "context skip_log"},
      {"GET", "/v1/caches/{name}/keys/{key}", Read, get_one, "raw"},
      {"PUT", "/v1/caches/{name}/keys/{key}", Write, put_one, "ttl"},
      {"POST", "/v1/filters/{name}/check", Read, check, "only context skip_log"},
      {"POST", "/v1/filters/{name}/add", Write, add, "only context skip_log"},
      {"POST", "/v1/caches/{name}/get", Read, get},
      {"POST", "/v1/caches/{name}/put", Write, put},

      {"GET", "/v1/filters", Read, list},
      {"GET", "/v1/filters/{name}", Read, status},
      {"PUT", "/v1/filters/{name}", Write, create, "reset if_absent"},
      {"PATCH", "/v1/filters/{name}", Write, patch},
      {"DELETE", "/v1/filters/{name}", Write, erase},
      {"POST", "/v1/filters/{name}/remove", Write, routes::remove},
      {"DELETE", "/v1/filters/{name}/keys/{key}", Write, remove_one},
      {"POST", "/v1/filters/{name}/rotate", Write, routes::rotate},
      {"GET", "/v1/filters/{name}/skips", Read, skips, "key since until limit"},
      {"GET", "/v1/filters/{name}/export", Read, export_bytes},
      {"PUT", "/v1/filters/{name}/import", Write, import_bytes, "", true},
      {"POST", "/v1/filters/{name}/merge", Write, routes::merge, "", true},

      {"GET", "/v1/caches", Read, list},
      {"GET", "/v1/caches/{name}", Read, status},
      {"PUT", "/v1/caches/{name}", Write, create, "reset if_absent"},
      {"PATCH", "/v1/caches/{name}", Write, patch},
      {"DELETE", "/v1/caches/{name}", Write, erase},
      {"POST", "/v1/caches/{name}/invalidate", Write, invalidate},
      {"DELETE", "/v1/caches/{name}/keys/{key}", Write, invalidate_one},
      {"POST", "/v1/caches/{name}/rebuild", Write, rebuild},
      {"GET", "/v1/caches/{name}/fill", Read, routes::fill},
      {"GET", "/v1/caches/{name}/stats", Read, stats},
      {"POST", "/v1/caches/{name}/commands", Write, commands},
      {"GET", "/v1/caches/{name}/export", Read, export_bytes},
      {"PUT", "/v1/caches/{name}/import", Write, import_bytes, "", true},

      {"GET", "/v1/filters/{name}/keys", Read, check_one, "key context skip_log"},
      {"PUT", "/v1/filters/{name}/keys", Write, add_one, "key context skip_log"},
      {"DELETE", "/v1/filters/{name}/keys", Write, remove_one, "key"},
      {"GET", "/v1/caches/{name}/keys", Read, get_one, "key raw"},
      {"PUT", "/v1/caches/{name}/keys", Write, put_one, "key ttl"},
      {"DELETE", "/v1/caches/{name}/keys", Write, invalidate_one, "key"},

      {"GET", "/v1/history", Read, history, "name source"},
      {"GET", "/", Static, page},
      {"GET", "/page.css", Static, page_style},
      {"GET", "/page.js", Static, page_script},
      {"GET", "/openapi.json", Static, openapi},
      {"GET", "/metrics", Scrape, metrics},
      {"GET", "/healthz", Probe, healthz},
      {"GET", "/readyz", Probe, readyz},
  });
  return kRoutes;
}

}  // namespace bloomgauge
