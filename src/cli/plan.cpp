#include "cli/plan.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "filter/policy.h"
#include "table/sizing.h"

namespace bloomgauge {
namespace {

/// A set this small costs less than the counters that watch an approximate filter.
constexpr double kFewKeys = 500;

/// What an exact filter takes for the keys in its runs.
constexpr double kExactBitsPerKey = 15.2;
constexpr double kExactDiskPerKey = 18.6;
constexpr double kMostKeysMerged = 320e6;

std::pair<Kind, std::string_view> choose(const PlanOptions& options) {
  if (options.no_false_positives || options.fp_rate == 0)
    return {Kind::Exact, "it never answers wrongly, can remove keys, and needs no capacity"};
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

std::string exact_memory(double keys) {
  return format_size(static_cast<uint64_t>(keys * kExactBitsPerKey / 8));
}

std::string exact_disk(double keys) {
  return format_size(static_cast<uint64_t>(keys * kExactDiskPerKey));
}

std::string plan_exact(double capacity) {
  constexpr std::string_view kRow = "  {:<6}{:<14}{:<14}{}\n";
  std::string text = fmt::format(
      "\n  {{\"kind\":\"exact\"}}\n\n"
      "Memory: {} bits a key. Recent keys take 23 bytes or more each, within 64 MiB that all\n"
      "exact filters share.\n"
      "Disk: {} bytes a key, plus up to 256 MiB of journal and replaced runs.\n"
      "With --in-memory, what is shown as disk is memory too.\n\n"
      "Memory and disk without those extras, by load:\n",
      kExactBitsPerKey, kExactDiskPerKey);
  text += fmt::format(kRow, "load", "memory", "disk", "disk at the peak of a merge");
  for (const int load : {1, 2, 5}) {
    const double keys = capacity * load;
    text += fmt::format(kRow, fmt::format("{}x", load), exact_memory(keys), exact_disk(keys),
                        exact_disk(keys + std::min(keys, kMostKeysMerged)));
  }
  return text;
}

}  // namespace

std::string plan(const PlanOptions& options) {
  if (!(options.capacity >= 1 && options.capacity <= kMostCapacity) ||
      options.capacity != std::floor(options.capacity)) {
    throw Error(Fault::Invalid, "--capacity must be a whole number from 1 to 1e12");
  }
  const auto [kind, reason] = choose(options);
  Settings settings{.capacity = static_cast<uint64_t>(options.capacity),
                    .fp_rate = options.fp_rate != 0 ? options.fp_rate : kLowestFpRate,
                    .kind = kind};
  settings.validate();
  std::string text = fmt::format("Choose kind {}: {}.\n", name_of(kind), reason);
  if (kind == Kind::Exact) return text + plan_exact(options.capacity);
  const Shape shape = Policy(settings, 0).first().front().shape;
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
  return text + fmt::format(
                    "\nWithout --fp-rate, kind exact never answers wrongly. It takes {} of disk,\n"
                    "and {} of memory plus up to 64 MiB that all exact filters share.\n",
                    exact_disk(options.capacity), exact_memory(options.capacity));
}

}  // namespace bloomgauge
