#pragma once

#include "redis/definition.h"
#include "redis/shard.h"

/// How a shared filter is divided, and what each shard's list should become. Each shard has the
/// whole false-positive target, since a key meets only one, and follows the same Policy as a local
/// filter. Nothing here touches the store.
namespace bloomgauge::redis {

/// Chosen once, for a new filter.
uint32_t shards_for(const Settings& settings);
inline uint32_t shard_of(Hash key, uint32_t shards) {
  return static_cast<uint32_t>(reduce(key.high, shards));
}
/// The filter's settings, with one shard's part of its capacity.
Settings shard_settings(const Definition& definition);

Policy policy_of(const Settings& settings, Millis now);
ShardState first_state(const Definition& definition, Millis now);
/// After the PATCH or manual rotation that `definition` records. Throws the policy's refusal.
ShardState fitted(ShardState state, const Definition& definition, Millis now);

}  // namespace bloomgauge::redis
