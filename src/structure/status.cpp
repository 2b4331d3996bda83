#include "structure/status.h"

#include <algorithm>

#include "base/units.h"

namespace bloomgauge {
namespace {

/// The same level as the saturation warning in alerts/.
constexpr double kNearlyFull = 0.8;
/// The level at which alerts/ pages for a `saturate` filter, while it can still be told to grow.
constexpr double kLastChance = 0.98;

std::string way_out(Cure cure, const Status& status) {
  switch (cure) {
    case Cure::Enlarge:
      return status.cache ? "let it grow, which keeps every value"
                          : "let it grow, which keeps every key";
    case Cure::ClearStale:
      return "rebuild it, which clears its stale keys and keeps every value";
    case Cure::Refill:
      return "rebuild it larger from the source of its keys, which forgets nothing";
    case Cure::Retighten:
      return "rebuild it from the source of its keys, which forgets nothing";
    case Cure::Reseed:
      return "unless a client replays the keys that read as seen, start afresh with a random seed";
    case Cure::Grow:
      return "let it grow, and it recovers as time passes";
    case Cure::Repair:
      return "rebuild it from the source of its keys, or import a backup";
    default:
      return fmt::format("move its keys to a larger or scaling filter in {}", status.place());
  }
}

Assessment curable(Health health, std::string_view problem, Cure cure, const Status& status) {
  return {health, fmt::format("{}: {}.", problem, way_out(cure, status)), cure};
}

/// For one that is short of room.
Cure cure_for_load(const Status& status) {
  if (status.is_watched()) return Cure::Replace;
  if (status.cache) {
    const auto live = static_cast<double>(status.cache->entries);
    const bool fits = live < kNearlyFull * static_cast<double>(status.capacity);
    return fits && status.cache->entries < status.n ? Cure::ClearStale : Cure::Enlarge;
  }
  // A further table needs some of the target to be left.
  const bool has_budget = status.estimated_fp_rate.value_or(0) < status.settings.fp_rate * 0.9999;
  return has_budget ? Cure::Enlarge : Cure::Refill;
}

/// How near one that cannot make room is to its limit. Under a window, the limit is on the keys of
/// the newest epoch, whereas `saturation` also counts the closed epochs, as if they were full.
double load_of(const Status& status) {
  if (status.settings.window == 0) return status.saturation();
  const double room = static_cast<double>(status.capacity) - static_cast<double>(status.n);
  return std::min(status.saturation(), 1 - room / static_cast<double>(status.settings.capacity));
}

bool is_urgent(double load, const Status& status) {
  if (status.is_watched()) return load >= 1;  // Its refusals cannot be seen from here.
  // One that rejects does no harm, however full, until it refuses a write.
  return status.settings.when_full == WhenFull::Saturate && load >= kLastChance;
}

Assessment assess_unavailable(const Status& status) {
  const Cure shared_cure = status.has_lost_writes ? Cure::AcceptLoss : Cure::None;
  return {Health::Critical, status.unavailable + ".",
          status.settings.shared ? shared_cure : Cure::Restore};
}

Assessment assess_refusal(const Status& status) {
  const std::string problem = "It is refusing writes: " + status.refusal;
  if (status.is_watched()) return curable(Health::Critical, problem, Cure::Replace, status);
  // The refusal names its own way out. No request cures a lack of memory or disk.
  return {Health::Critical, problem + ".",
          status.is_refusal_for_capacity ? cure_for_load(status) : Cure::None};
}

}  // namespace

Assessment assess(const Status& status) {
  if (!status.unavailable.empty()) return assess_unavailable(status);
  if (!status.refusal.empty()) return assess_refusal(status);
  if (status.guarded && !status.guarded->damage.empty()) {
    const std::string problem = "Some lookups fail, because " + status.guarded->damage;
    if (!status.settings.shared) return curable(Health::Critical, problem, Cure::Repair, status);
    return {Health::Critical,
            problem + ": restart this sidecar, which loads a new copy from the store."};
  }
  const double target = status.target_fp_rate.value_or(1);
  // Stale keys only cost a cache lookups, so they alone are never critical.
  const Health overfull =
      status.cache && status.cache->entries < status.capacity ? Health::Warning : Health::Critical;
  if (status.estimated_fp_rate > target) {
    return curable(overfull,
                   fmt::format("Its false-positive rate is {} against a target of {}",
                               format_percent(*status.estimated_fp_rate), format_percent(target)),
                   cure_for_load(status), status);
  }
  // Twice the interval's lower arm is about four standard deviations: chance alone stays quiet.
  if (status.measured && 2 * status.measured->low - status.measured->rate > target &&
      status.measured->false_positives >= 10) {
    return curable(Health::Critical,
                   fmt::format("Lookups measure a false-positive rate of {} against a target of {}",
                               format_percent(status.measured->rate), format_percent(target)),
                   status.is_watched() ? Cure::Replace : Cure::Reseed, status);
  }
  const double load = status.settings.makes_room() ? 0 : load_of(status);
  if (load < 1 && status.broken_target && status.estimated_fp_rate > status.broken_target) {
    return curable(Health::Warning,
                   fmt::format("Its false-positive rate is {} against the target of {} first "
                               "promised, which was loosened to {}",
                               format_percent(status.estimated_fp_rate.value_or(0)),
                               format_percent(*status.broken_target), format_percent(target)),
                   Cure::Retighten, status);
  }
  if (load >= kNearlyFull) {
    return curable(
        is_urgent(load, status) ? overfull : Health::Warning,
        fmt::format("It is {} full and cannot make room by itself", format_percent(load)),
        cure_for_load(status), status);
  }
  if (status.retention && *status.retention < status.settings.window) {
    const std::string problem = fmt::format("It remembers only the last {} of its {} window",
                                            format_duration(*status.retention / kSecond * kSecond),
                                            format_duration(status.settings.window));
    if (status.settings.when_full == WhenFull::Rotate)
      return curable(Health::Warning, problem, Cure::Grow, status);
    return {Health::Warning,
            problem + ": it no longer forgets keys early, so it recovers as time passes."};
  }
  if (status.guarded && !status.guarded->failure.empty()) {
    return {Health::Warning,
            fmt::format("Its work on disk is held up: {}.", status.guarded->failure)};
  }
  if (!status.store_warning.empty())
    return {Health::Warning, status.store_warning,
            status.report_age ? Cure::ResumeReports : Cure::None};
  if (!status.config_error.empty()) {
    return {Health::Warning,
            fmt::format("Its entry in the config file was not applied: {}.", status.config_error)};
  }
  return {Health::Ok, "Nothing to do."};
}

}  // namespace bloomgauge
