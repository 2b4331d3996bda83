#include "catalog/cache_operations.h"

#include <cassert>

namespace bloomgauge {
namespace {

Cache& as_cache(Structure& structure) {
  assert(structure.settings().type == Type::Cache);
  return static_cast<Cache&>(structure);
}

}  // namespace

Hashes CacheOperation::hashes(Hashing hashing) {
  if (!hashes_ || hashes_->seed() != hashing.seed)
    return hashes_.emplace(keys_, hashing.seed, Halves::Both).all();
  return hashes_->all();
}

bool Get::step(Structure& structure, const Effects& effects) {
  const Cache& cache = as_cache(structure);
  lookups_ = cache.get(keys_, hashes(cache.hashing()), effects.now, receive_);
  return true;
}

void Get::report(const Counters& counters) {
  counters.measure(lookups_.evidence, lookups_.fp_rate, lookups_.fp_rate);
  counters.tallies.count_lookups(lookups_.stats);
  counters.events.add(Event::Seen, lookups_.stats.hits);
  counters.events.add(Event::Unseen, lookups_.stats.bloom_misses);
  counters.events.add(Event::MissBloomFp, lookups_.stats.misses);
}

PutAll::PutAll(std::span<const Put> puts) : CacheOperation(Role::Insert, {}), puts_(puts) {
  own_keys_.reserve(puts.size());
  for (const Put& put : puts) own_keys_.push_back(put.key);
  keys_ = own_keys_;
}

bool PutAll::step(Structure& structure, const Effects& effects) {
  Cache& cache = as_cache(structure);
  cache.put(puts_, hashes(cache.hashing()), effects);
  return true;
}

bool Invalidate::step(Structure& structure, const Effects& effects) {
  Cache& cache = as_cache(structure);
  cache.invalidate(keys_, hashes(cache.hashing()), effects);
  return true;
}

bool Rebuild::step(Structure& structure, const Effects& effects) {
  Cache& cache = as_cache(structure);
  if (cache.guard_id() == started_guard_) {
    live_keys_ = cache.live_keys();
    return true;
  }
  // A rebuild that was under way may have missed stale keys, so it is finished and another begun.
  if (cache.is_rebuilding()) {
    cache.continue_rebuild(effects);
  } else {
    started_guard_ = cache.start_rebuild();
  }
  return false;
}

}  // namespace bloomgauge
