#include "engine/status.h"

#include "base/units.h"

namespace bloomgauge {
namespace {

/// The same level as the saturation warning in alerts/.
constexpr double kNearlyFull = 0.8;

std::string_view remedy(const Status& status, bool over_target) {
  if (status.is_watched()) {
    return "move its keys to a larger or scaling filter";
  }
  if (status.cache) {
    return status.cache->entries < status.n / 2
               ? "most of its keys are stale, so POST .../rebuild, or PATCH when_full to grow"
               : "PATCH a larger capacity or when_full grow, which keeps every value";
  }
  if (!over_target) return "PATCH a larger capacity or when_full grow, which keeps every key";
  if (is_multiset(status.settings.kind))
    return "remove keys, or start afresh with a larger capacity";
  return "POST .../rotate with a larger capacity, which forgets its keys";
}

}  // namespace

Assessment assess(const Status& status) {
  if (!status.unavailable.empty()) return {Health::Critical, status.unavailable + "."};
  const double target = status.target_fp_rate.value_or(1);
  if (!status.refusal.empty()) {
    return {Health::Critical, fmt::format("It is refusing writes: {}.", status.refusal)};
  }
  // Stale keys only cost a cache lookups, so they alone are never critical.
  const Health overfull =
      status.cache && status.cache->entries < status.capacity ? Health::Warning : Health::Critical;
  if (status.estimated_fp_rate > target) {
    return {overfull, fmt::format("Its false-positive rate is {} against a target of {}: {}.",
                                  format_percent(*status.estimated_fp_rate), format_percent(target),
                                  remedy(status, true))};
  }
  // Twice the interval's lower arm is about four standard deviations: chance alone stays quiet.
  if (status.measured && 2 * status.measured->low - status.measured->rate > target &&
      status.measured->false_positives >= 10) {
    return {Health::Critical,
            fmt::format(
                "Lookups measure a false-positive rate of {} against a target of {}: {}.",
                format_percent(status.measured->rate), format_percent(target),
                status.is_watched() ? remedy(status, true) : "recreate it with seed \"random\"")};
  }
  if (!status.settings.makes_room() && status.saturation() >= kNearlyFull) {
    return {status.saturation() >= 1 ? overfull : Health::Warning,
            fmt::format("It is {} full and cannot make room by itself: {}.",
                        format_percent(status.saturation()), remedy(status, false))};
  }
  if (status.retention && *status.retention < status.settings.window) {
    return {Health::Warning,
            fmt::format("It remembers only the last {} of its {} window: PATCH a larger capacity "
                        "or when_full grow.",
                        format_duration(*status.retention / kSecond * kSecond),
                        format_duration(status.settings.window))};
  }
  if (!status.config_error.empty()) {
    return {Health::Warning,
            fmt::format("Its entry in the config file was not applied: {}.", status.config_error)};
  }
  return {Health::Ok, "Nothing to do."};
}

}  // namespace bloomgauge
