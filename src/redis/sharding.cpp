#include "redis/sharding.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "filter/sizing.h"

namespace bloomgauge::redis {

uint32_t shards_for(const Settings& settings) {
  constexpr uint64_t kUsualShards = 16;
  constexpr uint64_t kMostShards = 1024;
  constexpr uint64_t kFewestKeys = 4096;       // Below this, a shard's margin would pass 13%.
  constexpr uint64_t kUsualBytes = 16 * kMiB;  // A slot's keys block their server while they move.
  const uint64_t for_speed =
      settings.when_full == WhenFull::Grow
          ? kUsualShards
          : std::clamp<uint64_t>(settings.capacity / kFewestKeys, 1, kUsualShards);
  const uint64_t bytes = textbook_shape(Kind::Bloom, settings.capacity, settings.fp_rate).bytes();
  return static_cast<uint32_t>(std::clamp(bytes / kUsualBytes, for_speed, kMostShards));
}

Settings shard_settings(const Definition& definition) {
  constexpr double kDeviations = 8;
  Settings settings = definition.settings;
  settings.skip_log = SkipLogging::All;
  double keys = static_cast<double>(settings.capacity) / definition.shards;
  // Any `capacity` keys must fit, however unevenly they fall. The constant covers small counts,
  // whose tail is heavier than a normal one.
  if (settings.when_full == WhenFull::Rotate || settings.when_full == WhenFull::Reject) {
    keys += kDeviations * std::sqrt(keys) + 16;
  }
  settings.capacity = std::min(settings.capacity, static_cast<uint64_t>(std::ceil(keys)));
  return settings;
}

Policy policy_of(const Settings& settings, Millis now) {
  return {settings, now, Shard::kMostTableBytes};
}

ShardState first_state(const Definition& definition, Millis now) {
  ShardState state{.settings = shard_settings(definition)};
  state.list = policy_of(state.settings, now).first();
  state.require_storable();
  return state;
}

ShardState fitted(ShardState state, const Definition& definition, Millis now) {
  const Settings before = std::exchange(state.settings, shard_settings(definition));
  const Policy policy = policy_of(state.settings, now);
  if (state.rotations != definition.rotations) {
    state.list = policy.after_manual_rotate(state.list);
  } else if (state.settings != before) {
    state.list = policy.after_change(state.list, before);
  }
  state.revision = definition.revision;
  state.rotations = definition.rotations;
  state.require_storable();
  return state;
}

}  // namespace bloomgauge::redis
