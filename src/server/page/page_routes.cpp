// The status page, and the routes that only it and the API description need.

#include <fmt/format.h>
#include <httplib.h>

#include <cmath>

#include "base/text.h"
#include "base/units.h"
#include "server/admin/control_plane.h"
#include "server/page/assets.h"

namespace bloomgauge {
namespace {

/// The page may load only its own files and call only this server, and no string can become markup.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

void add_asset(ControlPlane& plane, std::string path, std::string_view content_type,
               std::string_view contents) {
  plane.add({"GET", std::move(path), Access::Static},
            [=](const httplib::Request&, httplib::Response& response) {
              set_body(response, std::string(contents), content_type);
              response.set_header("Content-Security-Policy", kPolicy);
              response.set_header("X-Content-Type-Options", "nosniff");
              response.set_header("Cache-Control", "no-cache");
            });
}

std::string ratio_text(float ratio) {
  return std::isfinite(ratio) ? fmt::to_string(ratio) : "null";
}

std::string history_text(const Backend& backend, const Query& query) {
  const std::string name(query.get("name").value_or(""));
  if (name.empty()) throw Error(Fault::Invalid, "give ?name=, the name of a filter or cache");
  const std::string_view source = query.get("source").value_or("local");
  const auto holder = backend.catalog.find_any(name);
  const bool is_own = holder && holder->status(Patience::Brief).source == source;
  const auto samples = backend.history.of(source, name, is_own ? holder->began() : 0);
  if (!holder && (samples.empty() || source == "local"))
    throw Error(Fault::NotFound, "there is no filter or cache {}", quote(name));
  std::string out = fmt::format(R"({{"now":"{}","samples":[)", format_time(SystemClock().now()));
  for (const History::Sample& sample : samples) {
    out += fmt::format(R"({}{{"time":"{}","saturation":{},"target_fp_rate":{},)"
                       R"("estimated_fp_rate":{},"measured_fp_rate":{}}})",
                       out.ends_with('[') ? "" : ",", format_time(sample.time),
                       ratio_text(sample.saturation), ratio_text(sample.target_fp_rate),
                       ratio_text(sample.estimated_fp_rate), ratio_text(sample.measured_fp_rate));
  }
  return out + "]}\n";
}

}  // namespace

void add_page_routes(ControlPlane& plane, Backend& backend) {
  add_asset(plane, "/", "text/html; charset=utf-8", assets::index_html);
  add_asset(plane, "/page.css", "text/css; charset=utf-8", assets::page_css);
  for (const auto& [path, script] : {std::pair{"/api.js", assets::api_js},
                                     {"/card.js", assets::card_js},
                                     {"/dom.js", assets::dom_js},
                                     {"/format.js", assets::format_js},
                                     {"/page.js", assets::page_js},
                                     {"/plot.js", assets::plot_js},
                                     {"/remedies.js", assets::remedies_js},
                                     {"/skips.js", assets::skips_js}}) {
    add_asset(plane, path, "text/javascript; charset=utf-8", script);
  }
  add_asset(plane, "/openapi.json", kJson, assets::openapi_json);
  plane.add({"GET", "/v1/history", Access::Read, "name source"},
            [&backend](const httplib::Request&, httplib::Response& response) {
              set_body(response, history_text(backend, ControlPlane::call().query));
            });
}

}  // namespace bloomgauge
