#include "base/log.h"

#include <array>
#include <atomic>
#include <cstdio>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

namespace bloomgauge::log {
namespace {

std::atomic<Level> lowest_level{Level::Info};

}  // namespace

Field::Field(std::string_view field, std::string_view text) : name(field) {
  append_json_string(json, is_utf8(text) ? std::string(text) : quote(text));
}

void set_lowest_level(Level level) { lowest_level = level; }

void write(Level level, std::string_view event, Fields fields) {
  if (level < lowest_level) return;
  constexpr std::array kLevelNames{"info", "warning", "error"};
  std::string line =
      fmt::format(R"({{"time":"{}","level":"{}","event":"{}")", format_time(SystemClock().now()),
                  kLevelNames.at(static_cast<size_t>(level)), event);
  for (const Field& field : fields) line += fmt::format(R"(,"{}":{})", field.name, field.json);
  line += "}\n";
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace bloomgauge::log
