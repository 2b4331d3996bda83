#include "cli/status.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

using Fields = nlohmann::json;
using Cells = std::vector<std::string>;

struct StatusRow {
  int finding;
  /// Its line in the main table. Empty for a source, and for the server itself.
  Cells cells;
  /// Whole lines, with the remedies.
  std::string advice;
  /// Its line in the table of guards. Empty unless it is an exact filter.
  Cells guard;
};

int finding_named(std::string_view name) {
  return static_cast<int>(std::find(kFindings.begin(), kFindings.end() - 1, name) -
                          kFindings.begin());
}

/// Each command has a line to itself, so that it can be copied whole.
std::string advice_for(const std::string& name, const Fields& status) {
  const auto line = [](const std::string& text) { return without_controls(text) + "\n"; };
  std::string lines = line(name + ": " + status.at("advice").get<std::string>());
  const char* lead = "";
  for (const Fields& remedy : status.at("remedies")) {
    const Fields& forgets = remedy.at("forgets");
    lines += line(fmt::format("  {}{} Forgets {}.", std::exchange(lead, "Or: "),
                              remedy.at("action").get<std::string>(),
                              forgets.is_null() ? "nothing" : forgets.get<std::string>()));
    if (const Fields& command = remedy.at("command"); !command.is_null())
      lines += line("    " + command.get<std::string>());
  }
  return lines;
}

StatusRow row_for(const Fields& status, const std::string& type) {
  const auto cell = [&](const char* field, auto format) -> std::string {
    return status.value(field, Fields()).is_null() ? "-" : format(status[field]);
  };
  const auto count = [](const Fields& number) { return number.dump(); };
  const std::string health = status.at("health");
  const std::string source = status.at("source");
  std::string name = status.at("name");
  if (source != "local") name += "@" + source;
  const bool is_exact = status.contains("guard_fp_rate");
  Cells guard;
  if (is_exact) {
    guard = {without_controls(name),         cell("hits", count),
             cell("bloom_misses", count),    cell("misses", count),
             cell("bloom_fp", count),        cell("guard_fp_rate", format_percent),
             cell("disk_bytes", format_size)};
  }
  return {
      finding_named(health),
      {without_controls(name), type, without_controls(health),
       cell("settings", [](const Fields& all) { return without_controls(all.at("when_full")); }),
       cell("n", count), cell("capacity", count),
       cell("saturation", [](double ratio) { return fmt::format("{:.0f}%", ratio * 100); }),
       is_exact ? "exact" : cell("target_fp_rate", format_percent),
       cell("estimated_fp_rate", format_percent), cell("measured_fp_rate", format_percent),
       cell("memory_bytes", format_size)},
      advice_for(name, status),
      std::move(guard)};
}

std::vector<StatusRow> read_rows(const ClientOptions& options) {
  Client client(options);
  std::vector<StatusRow> rows;
  // A server comes before the filters that it has made unavailable.
  const auto add_if_sick = [&rows](const std::string& name, const Fields& server) {
    const int finding = finding_named(server.at("health").get<std::string>());
    if (finding != 0) rows.insert(rows.begin(), {finding, {}, advice_for(name, server), {}});
  };
  try {
    for (const std::string type : {"filter", "cache"}) {
      const Fields list = Fields::parse(client.get("/v1/" + type + "s"));
      for (const Fields& status : list.at(type + "s")) rows.push_back(row_for(status, type));
    }
    const Fields sources = Fields::parse(client.get("/v1/sources"));
    for (const Fields& source : sources.at("sources")) add_if_sick(source.at("source"), source);
    add_if_sick("This server", Fields::parse(client.get("/v1/server")));
  } catch (const Fields::exception&) {
    throw Error(Fault::Invalid, "{} does not answer as bloomgauge does", options.server);
  }
  std::stable_sort(rows.begin(), rows.end(), [](const StatusRow& left, const StatusRow& right) {
    return left.finding > right.finding;
  });
  return rows;
}

/// The columns from `first_number` on are aligned to the right.
void print_table(const std::vector<Cells>& lines, size_t first_number) {
  std::vector<size_t> widths(lines.front().size());
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) {
      fmt::print(fmt::runtime(i < first_number ? "{:<{}}{}" : "{:>{}}{}"), cells[i], widths[i],
                 i + 1 < cells.size() ? "  " : "\n");
    }
  }
}

void print_tables(const std::vector<StatusRow>& rows) {
  std::vector<Cells> all{{"NAME", "TYPE", "HEALTH", "WHEN_FULL", "KEYS", "CAPACITY", "FULL",
                          "TARGET_FP", "ESTIMATED", "MEASURED", "MEMORY"}};
  std::vector<Cells> guards{{"EXACT", "HIT", "BLOOM_MISS", "MISS", "BLOOM_FP", "GUARD_FP", "DISK"}};
  for (const StatusRow& row : rows) {
    if (!row.cells.empty()) all.push_back(row.cells);
    if (!row.guard.empty()) guards.push_back(row.guard);
  }
  print_table(all, 4);
  if (guards.size() == 1) return;
  fmt::print("\n");
  print_table(guards, 1);
}

/// Returns the worst finding.
int report(const ClientOptions& options) {
  std::vector<StatusRow> rows;
  try {
    rows = read_rows(options);
  } catch (const Error& error) {
    fmt::print(stderr, "bloomgauge: {}\n", error.what());
    return kUnreachable;
  }
  if (rows.empty()) {
    fmt::print("{} is up, and has no filters or caches.\n", options.server);
    return 0;
  }
  print_tables(rows);
  for (const StatusRow& row : rows) {
    if (row.finding != 0) fmt::print("\n{}", row.advice);
  }
  return rows.front().finding;
}

}  // namespace

int print_status(const StatusOptions& options) {
  const int finding = report(options.client);
  if (options.fail_on.empty()) return finding;
  return finding >= finding_named(options.fail_on) ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace bloomgauge
