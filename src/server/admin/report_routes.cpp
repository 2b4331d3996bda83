// The routes by which an application reports a filter of its own.

#include <httplib.h>

#include "server/admin/control_plane.h"
#include "server/json.h"

namespace bloomgauge {
namespace {

std::string reporter() {
  return std::string(ControlPlane::call().query.get("source").value_or("reported"));
}

}  // namespace

void add_report_routes(ControlPlane& plane, Backend& backend) {
  Reports& reports = backend.reports;
  Route put{"PUT", "/v1/observed/{name}", Access::Write, "source"};
  put.require_size = require_settings_size;
  put.creates = true;
  plane.add(put, [&reports](const httplib::Request& request, httplib::Response& response) {
    const Reports::Taken taken =
        reports.take(reporter(), request.matches.str(1), parse_report(request.body));
    response.status = taken.is_new ? 201 : 200;
    set_status(response, taken.status);
  });

  plane.add({"DELETE", "/v1/observed/{name}", Access::Write, "source"},
            [&reports](const httplib::Request& request, httplib::Response& response) {
              reports.erase(reporter(), request.matches.str(1));
              set_body(response, "{\"deleted\":true}\n");
            });
}

}  // namespace bloomgauge
