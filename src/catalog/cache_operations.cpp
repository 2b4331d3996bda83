#include "catalog/cache_operations.h"

#include <cassert>

#include "base/units.h"
#include "cache/cache_records.h"
#include "catalog/claims.h"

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

Get::Get(const Batch& batch, Cache::Receiver receive)
    : CacheOperation(Role::Read, batch.keys), batch_(batch), receive_(std::move(receive)) {
  if (batch.context.empty()) return;
  receive_ = [this, pass_on = std::move(receive_)](Outcome outcome, std::string_view value) {
    hits_.push_back(outcome == Outcome::Hit ? 1 : 0);
    pass_on(outcome, value);
  };
}

bool Get::step(Structure& structure, const Effects& effects) {
  const Cache& cache = as_cache(structure);
  hashed_ = hashes(cache.hashing());
  seed_ = cache.hashing().seed;
  lookups_ = cache.get(keys_, hashed_, effects.now, receive_);
  return true;
}

void Get::report(const Counters& counters) {
  counters.measure(lookups_.evidence, lookups_.fp_rate, lookups_.fp_rate);
  counters.tallies.count_lookups(lookups_.stats);
  counters.events.add(Event::Seen, lookups_.stats.hits);
  counters.events.add(Event::Unseen, lookups_.stats.bloom_misses);
  counters.events.add(Event::MissBloomFp, lookups_.stats.misses);
  if (hits_.empty() || lookups_.stats.hits == 0 || counters.skips == nullptr) return;
  counters.skips->record({counters.name,
                          counters.now,
                          0,
                          batch_.context,
                          batch_.traceparent,
                          keys_,
                          hashed_,
                          hits_,
                          lookups_.stats.hits,
                          {},
                          seed_});
}

PutAll::PutAll(std::span<const Put> puts, std::optional<uint64_t> claimant)
    : CacheOperation(Role::Insert, {}), claimant_(claimant), puts_(puts) {
  list_keys();
}

PutAll::PutAll(Reader& proposal, CommandCode command) : CacheOperation(Role::Insert, {}) {
  if (command == CommandCode::PutClaimed) claimant_ = proposal.get<uint64_t>();
  const auto only = proposal.get<Put::Only>();
  for (const Entry& entry : read_entries(proposal)) {
    const Millis ttl = entry.expires_at == kNever ? 0 : entry.expires_at;
    expect_stored(ttl >= 0 && ttl <= kLongestDuration, "an impossible ttl");
    proposed_.push_back({entry.key, entry.value, ttl, only});
  }
  puts_ = proposed_;
  list_keys();
}

void PutAll::list_keys() {
  own_keys_.reserve(puts_.size());
  for (const Put& put : puts_) own_keys_.push_back(put.key);
  keys_ = own_keys_;
}

/// The entries go in their packed form, with the ttl in place of the expiry. Only a lone put has a
/// condition.
void PutAll::propose(const Structure& structure, Writer& out) {
  static_cast<const Cache&>(structure).require_room_for(puts_, hashes(structure.hashing()));
  std::vector<Entry> entries;
  entries.reserve(puts_.size());
  for (const Put& put : puts_)
    entries.push_back({put.key, put.value, put.ttl != 0 ? put.ttl : kNever});
  out.put(claimant_ ? CommandCode::PutClaimed : CommandCode::Put);
  if (claimant_) out.put(*claimant_);
  out.put(puts_.size() == 1 ? puts_.front().only : Put::Only::Always);
  write_packed(out, entries);
}

bool PutAll::step(Structure& structure, const Effects& effects) {
  Cache& cache = as_cache(structure);
  const Hashes hashed = hashes(cache.hashing());
  if (const auto loss =
          claimant_ ? effects.claims->find_lost(hashed, *claimant_, effects) : std::nullopt) {
    const bool is_repeat = !loss->is_revoked && cache.holds(puts_, hashed, effects.now);
    if (!is_repeat) lost_ = loss->first_key;
    return true;
  }
  try {
    cache.put(puts_, hashed, effects);
  } catch (const Error& error) {
    if (error.fault() != Fault::PreconditionFailed) throw;
    // The claim ends either way, since all copies must agree on that.
    effects.claims->complete(hashed, claimant_, effects);
    // Each copy evicts by itself, so the condition may have held in the copy that took the request.
    // A miss is always safe, and an older value is not.
    if (proposed_.empty() || cache.settings().max_bytes == 0) throw;
    cache.invalidate(keys_, hashed, effects);
    return true;
  }
  effects.claims->complete(hashed, claimant_, effects);
  return true;
}

Invalidate::Invalidate(Reader& proposal) : CacheOperation(Role::Erase, {}) {
  own_keys_ = read_erasures(proposal);
  keys_ = own_keys_;
}

void Invalidate::propose(const Structure& /*structure*/, Writer& out) {
  out.put(CommandCode::Invalidate);
  write_key_list(out, keys_);
}

bool Invalidate::step(Structure& structure, const Effects& effects) {
  Cache& cache = as_cache(structure);
  const Hashes hashed = hashes(cache.hashing());
  effects.claims->revoke(hashed, effects);
  cache.invalidate(keys_, hashed, effects);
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
