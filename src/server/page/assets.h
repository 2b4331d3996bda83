#pragma once

#include <string_view>

/// The files of assets/, which the build puts into the program.
namespace bloomgauge::assets {

extern const std::string_view index_html, page_css, page_js, openapi_json;

}  // namespace bloomgauge::assets
