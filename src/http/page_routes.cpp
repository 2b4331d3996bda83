#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "base/units.h"
#include "http/assets.h"
#include "http/routes.h"

namespace bloomgauge::routes {
namespace {

/// The page may load only its own files and call only this server, and no string can become markup.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

Reply asset(std::string_view content_type, std::string_view contents) {
  return {.content_type = content_type,
          .body = std::string(contents),
          .headers = {{"Content-Security-Policy", kPolicy},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Cache-Control", "no-cache"}}};
}

std::string ratio_text(float ratio) {
  return std::isfinite(ratio) ? fmt::to_string(ratio) : "null";
}

}  // namespace

Reply page(const Call& /*call*/) { return asset("text/html; charset=utf-8", assets::index_html); }

Reply page_style(const Call& /*call*/) {
  return asset("text/css; charset=utf-8", assets::page_css);
}

Reply page_script(const Call& /*call*/) {
  return asset("text/javascript; charset=utf-8", assets::page_js);
}

Reply openapi(const Call& /*call*/) { return asset(kJson, assets::openapi_json); }

Reply history(const Call& call) {
  about_to_block();
  const Backend& backend = call.backend;
  const auto name = call.query.get("name");
  if (!name) throw Error(Fault::Invalid, "give ?name=, the name of a filter or cache");
  const std::string_view source = call.query.get("source").value_or("local");
  const auto samples = backend.history.of(source, *name);
  if (samples.empty() && !backend.registry.find_any(*name))
    throw Error(Fault::NotFound, "there is no filter or cache {}", quote(*name));
  std::string out = fmt::format(R"({{"now":"{}","samples":[)", format_time(SystemClock().now()));
  for (const History::Sample& sample : samples) {
    out += fmt::format(R"({}{{"time":"{}","saturation":{},"target_fp_rate":{},)"
                       R"("estimated_fp_rate":{},"measured_fp_rate":{}}})",
                       out.ends_with('[') ? "" : ",", format_time(sample.time),
                       ratio_text(sample.saturation), ratio_text(sample.target_fp_rate),
                       ratio_text(sample.estimated_fp_rate), ratio_text(sample.measured_fp_rate));
  }
  return {.body = out + "]}\n"};
}

}  // namespace bloomgauge::routes
