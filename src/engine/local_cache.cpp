#include "engine/local_cache.h"

#include <algorithm>

#include "base/finally.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

/// Sweeping looks at this many entries a second, and at more while it finds many that expired.
constexpr int64_t kSweepEffort = 500'000;

/// The size of the entries as max_bytes counts it. Throws if they alone exceed that.
uint64_t content_within(uint64_t max_bytes, std::span<const Entry> entries) {
  uint64_t content = 0;
  for (const Entry& entry : entries) content += EntryStore::content_bytes(entry);
  if (content > max_bytes) {
    throw Error(Fault::TooLarge,
                "these entries alone take {}, past the cache's max_bytes of {}; split the batch, "
                "or raise that",
                format_size(content), format_size(max_bytes));
  }
  return content;
}

}  // namespace

uint64_t LocalCache::bytes() const {
  return store_.bytes() + ever_.bytes() + (guard_ ? guard_->bytes() : 0) +
         (rebuild_ ? rebuild_->guard.bytes() : 0);
}

void LocalCache::create() {
  const Guard::Size size = Guard::size_for(settings_, 0);
  reserve(bytes() + size.shape.bytes());
  guard_.emplace(last_guard_id_, size);
  settle(bytes());
}

void LocalCache::get(Keys keys, const Receiver& receive) {
  const std::vector<Hash> hashes = hash_keys(keys, seed());
  const Millis time = now();
  std::vector<uint8_t> passed(keys.size());
  CacheStats batch;
  std::shared_lock lock(lock_);
  guard_->table().find(hashes, passed, 1);
  const auto stamp = settings_.max_bytes != 0 ? std::optional(store_.tick()) : std::nullopt;
  store_.visit(hashes, passed, [&](size_t i) {
    if (passed[i] == 0) {
      ++batch.bloom_misses;
      receive(Outcome::BloomMiss, {});
    } else if (const auto entry = store_.find(hashes[i], keys[i], stamp);
               entry && entry->expires_at > time) {
      ++batch.hits;
      receive(Outcome::Hit, entry->value);
    } else {
      ++batch.misses;
      receive(Outcome::MissBloomFp, {});
    }
  });
  Evidence evidence;
  if (batch.hits != keys.size()) guard_->judge(hashes, passed, evidence);
  const double fp_rate = guard_->table().fp_rate();
  lock.unlock();
  count(meter_.observe(evidence, fp_rate, fp_rate, time));
  count_lookups(batch);
}

void LocalCache::put(std::span<const Put> puts) {
  if (puts.empty()) return;
  std::vector<Hash> hashes(puts.size());
  std::transform(puts.begin(), puts.end(), hashes.begin(),
                 [this](const Put& put) { return hash_key(put.key, seed()); });
  std::vector<Entry> entries(puts.size());
  write_data([&] {
    const Finally settling([this] { settle(bytes()); });
    const Millis time = now();
    std::transform(puts.begin(), puts.end(), entries.begin(), [&](const Put& put) {
      const Millis ttl = put.ttl != 0 ? put.ttl : settings_.ttl;
      return Entry{put.key, put.value, ttl != 0 ? time + ttl : kNever};
    });
    if (settings_.max_bytes != 0) {
      sweep_before_evicting(content_within(settings_.max_bytes, entries), time);
    }
    size_t new_keys = 0;
    for (uint32_t rebuilds = 0; !try_put(entries, hashes, new_keys);) {
      if (rebuild_) {
        while (rebuild_) rebuild_shard();
      } else if (sweep_all() == 0) {
        // A second round means that chance, or chosen keys, filled the new guard too.
        rebuild_for(rebuilds == 0 ? store_.size() + new_keys : guard_->size().capacity);
        ++rebuilds;
      }
    }
    rebuild_ahead(new_keys);
  });
  accepted_write();
  count(Event::Add, puts.size());
}

/// Returns false, with nothing changed, if the guard has no room for `new_keys` more.
bool LocalCache::try_put(std::span<const Entry> entries, Hashes hashes, size_t& new_keys) {
  const uint64_t held = keys_held();
  EntryStore::Edit edit(store_);
  std::vector<Hash> fresh;
  fresh.reserve(entries.size());
  store_.visit(hashes, {}, [&](size_t i) {
    if (edit.put(hashes[i], entries[i])) fresh.push_back(hashes[i]);
  });
  new_keys = fresh.size();
  const uint64_t before_evicting = bytes();
  if (settings_.max_bytes != 0) evict(edit, settings_.max_bytes, memory_ceiling());
  try {
    charge(bytes());
  } catch (const OutOfMemory& refusal) {
    // The evictions are about to be taken back, so what they freed is lacking too.
    throw OutOfMemory(refusal, refusal.shortfall() + before_evicting - bytes());
  }

  Limit limit;
  if (settings_.when_full != WhenFull::Saturate) {
    const uint64_t capacity = guard_->size().capacity;
    if (store_.size() > capacity) return false;
    limit.fp_rate = settings_.fp_rate;
    if (!can_remove(settings_.kind)) limit.new_keys = capacity - std::min(capacity, held);
  }
  Table& table = guard_->table();
  std::vector<uint8_t> marks(fresh.size());
  std::vector<Receipt> receipts(fresh.size());
  // Evicted keys leave first, so that a full table has their room for the new ones.
  const Hashes leaving = can_remove(settings_.kind) ? edit.erased_hashes() : Hashes();
  for (const Hash& key : leaving) table.remove(key);
  size_t inserted = table.insert(fresh, marks, receipts, limit).keys;
  bool kept = false;
  const Finally undoing([&] {
    if (kept) return;
    while (inserted-- > 0) table.undo(fresh[inserted], receipts[inserted]);
    table.insert_all(leaving);
  });
  if (inserted != fresh.size()) return false;
  if (is_recorded()) {
    Writer operations;
    write_entries(operations, entries);
    write_erasures(operations, edit.erased_keys());
    record(operations);
  }
  kept = true;

  guard_->note(fresh);
  ever_.add(fresh);
  if (rebuild_) rebuild_->guard.add(rebuilt_part(fresh));
  forget(edit, Event::Eviction);
  edit.commit(seed());
  return true;
}

void LocalCache::evict(EntryStore::Edit& edit, uint64_t most_content, uint64_t most_bytes) {
  while ((store_.content_bytes() > most_content || bytes() > most_bytes) && edit.evict(seed())) {
  }
}

/// Tells the guards of an edit's erased keys, which have already left the main guard's table.
void LocalCache::forget(const EntryStore::Edit& edit, Event event) {
  guard_->note_departures(edit.erased_hashes());
  if (rebuild_) rebuild_->guard.remove(rebuilt_part(edit.erased_hashes()));
  count(event, edit.erased_hashes().size());
}

void LocalCache::commit_erasures(EntryStore::Edit& edit, Event event) {
  if (edit.erased_keys().empty()) return;
  Writer operations;
  write_erasures(operations, edit.erased_keys());
  record(operations);
  for (const Hash& key : edit.erased_hashes()) guard_->table().remove(key);
  forget(edit, event);
  edit.commit(seed());
  settle(bytes());
}

void LocalCache::invalidate(Keys keys) {
  const std::vector<Hash> hashes = hash_keys(keys, seed());
  write_data([&] {
    EntryStore::Edit edit(store_);
    store_.visit(hashes, {}, [&](size_t i) { edit.erase(hashes[i], keys[i]); });
    commit_erasures(edit, Event::Remove);
  });
}

/// Frees a shard's expired entries, which already read as absent, and returns their number.
uint64_t LocalCache::sweep(size_t shard) {
  EntryStore::Edit edit(store_);
  edit.erase_expired(shard, now(), seed());
  const uint64_t expired = edit.erased_keys().size();
  commit_erasures(edit, Event::Forgotten);
  return expired;
}

uint64_t LocalCache::sweep_all() {
  uint64_t expired = 0;
  for (size_t shard = 0; shard < EntryStore::kShards; ++shard) expired += sweep(shard);
  return expired;
}

/// The shard with the earliest expiry, if that has come.
std::optional<size_t> LocalCache::due_shard(Millis time) const {
  if (store_.earliest_expiry() > time) return std::nullopt;
  size_t due = 0;
  for (size_t shard = 1; shard < EntryStore::kShards; ++shard) {
    if (store_.earliest_expiry(shard) < store_.earliest_expiry(due)) due = shard;
  }
  return due;
}

/// Makes room for `incoming` bytes out of expired entries, so that no live one is evicted instead.
/// It gives up for a second if it has had to search far for very few.
void LocalCache::sweep_before_evicting(uint64_t incoming, Millis time) {
  constexpr int64_t kCreditForEachFound = 64;
  if (time - sweep_credited_at_ >= kSecond) {
    sweep_credited_at_ = time;
    sweep_credit_ = kSweepEffort;
  }
  while (sweep_credit_ > 0 && (store_.content_bytes() + incoming > settings_.max_bytes ||
                               bytes() + incoming > memory_ceiling())) {
    const std::optional<size_t> shard = due_shard(time);
    if (!shard) return;
    sweep_credit_ -= static_cast<int64_t>(store_.size_of(*shard)) + 1;
    sweep_credit_ += static_cast<int64_t>(sweep(*shard)) * kCreditForEachFound;
  }
}

uint64_t LocalCache::count_evictable() const {
  return settings_.max_bytes != 0 ? store_.entry_bytes() : 0;
}

std::optional<uint64_t> LocalCache::release(Sacrifice sacrifice, uint64_t wanted) {
  const uint64_t before = bytes();
  if (sacrifice == Sacrifice::Unused) {
    const std::optional<size_t> shard = due_shard(now());
    if (!shard) return std::nullopt;
    sweep(*shard);
  } else {
    if (settings_.max_bytes == 0 || store_.size() == 0) return std::nullopt;
    EntryStore::Edit edit(store_);
    evict(edit, store_.content_bytes(), before - std::min(before, wanted));
    commit_erasures(edit, Event::Eviction);
  }
  return before - std::min(before, bytes());
}

void LocalCache::do_upkeep() {
  int64_t effort = kSweepEffort;
  const auto next_due = [&] {
    const std::shared_lock lock(lock_);
    const Millis time = now();
    for (size_t step = 0; step < EntryStore::kShards; ++step) {
      sweep_hand_ = (sweep_hand_ + 1) % EntryStore::kShards;
      if (store_.earliest_expiry(sweep_hand_) <= time) return true;
    }
    return false;
  };
  for (size_t step = 0; step < EntryStore::kShards && effort > 0 && next_due(); ++step) {
    write_unasked([&] {
      effort -= static_cast<int64_t>(store_.size_of(sweep_hand_));
      effort += static_cast<int64_t>(sweep(sweep_hand_)) * 10;
    });
  }
  for (bool rebuilding = true; rebuilding;) {
    write_unasked([&] {
      if (rebuild_) rebuild_shard();
      rebuilding = rebuild_.has_value();
    });
    if (rebuilding) let_others_in();
  }
  warm_memory([this] { return guard_->table().take_cold_memory(store_.size()); });
}

void LocalCache::describe(Status& status) const {
  const Table& table = guard_->table();
  status.n = keys_held();
  status.capacity = guard_->size().capacity;
  status.m = table.shape().cells;
  status.k = table.shape().probes();
  status.fill = table.fill();
  status.estimated_fp_rate = table.fp_rate();
  status.measured = meter_.read(table.fp_rate(), now());
  status.distinct_keys = ever_.count();
  status.memory_bytes += meter_.bytes();
  status.cache = {stats(), store_.size(), store_.content_bytes()};
}

}  // namespace bloomgauge
