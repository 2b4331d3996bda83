#include "cli/plan.h"

#include <cmath>

#include "base/units.h"
#include "filter/policy.h"
#include "table/sizing.h"

namespace bloomgauge {
namespace {

/// At 20 bytes a key, a set this small costs less than the counters that watch any filter.
constexpr double kFewKeys = 500;

std::pair<Kind, std::string_view> choose(const PlanOptions& options) {
  if (options.no_false_positives) return {Kind::Exact, "only a set never answers wrongly"};
  if (options.capacity <= kFewKeys && !options.unknown_size) {
    return {Kind::Exact, "so few keys fit in a set of a few KiB, which never answers wrongly"};
  }
  if (options.removal)
    return {Kind::Cuckoo, "it can remove keys, in less memory than kind counting"};
  return {Kind::Bloom, "it is the fastest, and nothing has to be removed"};
}

/// The generations that `keys` distinct keys lead to, or nothing if the filter refuses them.
std::optional<Generations> after_adding(const Settings& settings, uint64_t keys) {
  const Policy policy(settings, 0);
  Generations list = policy.first();
  for (;;) {
    Generation& newest = list.back();
    newest.keys = std::min(keys, policy.room(list).new_keys);
    newest.fp_rate = expected_fp_rate(newest.shape, static_cast<double>(newest.keys));
    keys -= newest.keys;
    if (keys == 0) return list;
    if (!settings.makes_room()) return std::nullopt;
    list = policy.after_full(list);
  }
}

std::string load_row(const Settings& settings) {
  std::string row = fmt::format("  {:<10}", name_of(settings.when_full));
  for (const uint64_t load : {1U, 2U, 5U}) {
    std::string cell = "refuses keys";
    if (const auto list = after_adding(settings, settings.capacity * load)) {
      uint64_t bytes = 0;
      for (const Generation& generation : *list) bytes += generation.shape.bytes();
      cell = fmt::format("{} in {}", format_percent(combined_fp_rate(*list)), format_size(bytes));
    }
    row += fmt::format("  {:<24}", cell);
  }
  return row.substr(0, row.find_last_not_of(' ') + 1) + '\n';
}

}  // namespace

std::string plan(const PlanOptions& options) {
  if (!(options.capacity >= 1 && options.capacity <= kMostCapacity) ||
      options.capacity != std::floor(options.capacity)) {
    throw Error(Fault::Invalid, "--capacity must be a whole number from 1 to 1e12");
  }
  if (options.fp_rate == 0 && !options.no_false_positives) {
    throw Error(Fault::Invalid, "give --fp-rate, such as 0.01 for 1%, or --no-false-positives");
  }
  const auto [kind, reason] = choose(options);
  Settings settings{.capacity = static_cast<uint64_t>(options.capacity),
                    .fp_rate = options.fp_rate != 0 ? options.fp_rate : kLowestFpRate,
                    .kind = kind};
  settings.validate();
  const Shape shape = Policy(settings, 0).first().front().shape;
  std::string text = fmt::format("Choose kind {}: {}.\n", name_of(kind), reason);
  text += options.unknown_size
              ? "Keep when_full grow: the number of keys is unknown, and growing forgets nothing.\n"
              : "Keep when_full grow, unless memory must stay fixed.\n";
  text += fmt::format(
      "\n  {{\"capacity\":{},\"fp_rate\":{},\"kind\":\"{}\",\"when_full\":\"grow\"}}\n\n",
      settings.capacity, settings.fp_rate, name_of(kind));
  text += fmt::format(
      "Memory: {} of tables, {:.1f} bits a key (m={}, k={}).\n\n", format_size(shape.bytes()),
      8 * static_cast<double>(shape.bytes()) / options.capacity, shape.cells, shape.probes());
  text +=
      fmt::format("False-positive rate and table memory, by load:\n  {:<10}  {:<24}  {:<24}  {}\n",
                  "when_full", "1x", "2x", "5x");
  for (const WhenFull when_full :
       {WhenFull::Grow, WhenFull::Rotate, WhenFull::Reject, WhenFull::Saturate}) {
    settings.when_full = when_full;
    try {
      settings.validate();
      text += load_row(settings);
    } catch (const Error&) {
      // This kind does not go with that policy.
    }
  }
  return text;
}

}  // namespace bloomgauge
