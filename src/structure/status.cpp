#include "structure/status.h"

#include <algorithm>

#include "base/units.h"

namespace bloomgauge {
namespace {

/// The same level as the saturation warning in alerts/.
constexpr double kNearlyFull = 0.8;

constexpr std::string_view kRebuild = "stream its keys from their source to POST .../rebuild";

std::string remedy(const Status& status) {
  if (status.is_watched()) {
    return "move its keys to a larger or scaling filter";
  }
  const std::string enlarge = fmt::format("PATCH a larger capacity, such as {}, or when_full grow",
                                          2 * std::max(status.n, status.settings.capacity));
  if (status.cache) {
    const uint64_t live = status.cache->entries;
    const bool rebuild_cures =
        live < status.n / 2 &&
        static_cast<double>(live) < kNearlyFull * static_cast<double>(status.capacity);
    return rebuild_cures
               ? "most of its keys are stale, so POST .../rebuild, or PATCH when_full to grow"
               : enlarge + ", which keeps every value";
  }
  // A further table needs some of the target to be left.
  if (status.estimated_fp_rate.value_or(0) < status.settings.fp_rate * 0.9999)
    return enlarge + ", which keeps every key";
  const uint64_t capacity = 2 * std::max(status.n, status.settings.capacity);
  return fmt::format(
      "{} with a larger capacity, such as {}, which forgets nothing; with no source, {}", kRebuild,
      capacity,
      is_multiset(status.settings.kind)
          ? "remove keys, or start afresh with PUT, ?reset=true and that capacity"
          : "POST .../rotate with that capacity, which forgets its keys");
}

std::string retention_remedy(const Status& status) {
  if (status.settings.when_full == WhenFull::Rotate) {
    return "PATCH a larger capacity or when_full grow, and it recovers as time passes";
  }
  return "it no longer forgets keys early, so it recovers as time passes";
}

}  // namespace

Assessment assess(const Status& status) {
  if (!status.unavailable.empty()) return {Health::Critical, status.unavailable + "."};
  const double target = status.target_fp_rate.value_or(1);
  if (!status.refusal.empty()) {
    return {Health::Critical, fmt::format("It is refusing writes: {}.", status.refusal)};
  }
  if (status.guarded && !status.guarded->damage.empty()) {
    const std::string_view cure =
        status.settings.shared
            ? "restart this sidecar, which loads a new copy from the store"
            : "rebuild it from its source with POST .../rebuild, or import a backup";
    return {Health::Critical,
            fmt::format("Some lookups fail, because {}: {}.", status.guarded->damage, cure)};
  }
  // Stale keys only cost a cache lookups, so they alone are never critical.
  const Health overfull =
      status.cache && status.cache->entries < status.capacity ? Health::Warning : Health::Critical;
  if (status.estimated_fp_rate > target) {
    return {overfull, fmt::format("Its false-positive rate is {} against a target of {}: {}.",
                                  format_percent(*status.estimated_fp_rate), format_percent(target),
                                  remedy(status))};
  }
  // Twice the interval's lower arm is about four standard deviations: chance alone stays quiet.
  if (status.measured && 2 * status.measured->low - status.measured->rate > target &&
      status.measured->false_positives >= 10) {
    return {Health::Critical,
            fmt::format("Lookups measure a false-positive rate of {} against a target of {}: {}.",
                        format_percent(status.measured->rate), format_percent(target),
                        status.is_watched()
                            ? remedy(status)
                            : "start afresh with PUT, ?reset=true and seed \"random\"")};
  }
  const bool is_full = !status.settings.makes_room() && status.saturation() >= 1;
  if (!is_full && status.broken_target && status.estimated_fp_rate > status.broken_target) {
    return {Health::Warning,
            fmt::format("Its false-positive rate is {} against the target of {} first promised, "
                        "which was loosened to {}: {}, or start afresh with PUT and ?reset=true, "
                        "either with fp_rate {}.",
                        format_percent(status.estimated_fp_rate.value_or(0)),
                        format_percent(*status.broken_target), format_percent(target), kRebuild,
                        *status.broken_target)};
  }
  if (!status.settings.makes_room() && status.saturation() >= kNearlyFull) {
    return {is_full ? overfull : Health::Warning,
            fmt::format("It is {} full and cannot make room by itself: {}.",
                        format_percent(status.saturation()), remedy(status))};
  }
  if (status.retention && *status.retention < status.settings.window) {
    return {Health::Warning,
            fmt::format("It remembers only the last {} of its {} window: {}.",
                        format_duration(*status.retention / kSecond * kSecond),
                        format_duration(status.settings.window), retention_remedy(status))};
  }
  if (status.guarded && !status.guarded->failure.empty()) {
    return {Health::Warning,
            fmt::format("Its work on disk is held up: {}.", status.guarded->failure)};
  }
  if (!status.store_warning.empty()) return {Health::Warning, status.store_warning};
  if (!status.config_error.empty()) {
    return {Health::Warning,
            fmt::format("Its entry in the config file was not applied: {}.", status.config_error)};
  }
  return {Health::Ok, "Nothing to do."};
}

}  // namespace bloomgauge
