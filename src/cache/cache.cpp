#include "cache/cache.h"

#include <algorithm>
#include <cassert>
#include <unordered_set>

#include "base/finally.h"
#include "base/log.h"
#include "base/units.h"
#include "cache/cache_records.h"

namespace bloomgauge {
namespace {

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

/// Whether the guard must stay within its capacity and target.
bool is_bounded(const Settings& settings, const Effects& effects) {
  return settings.when_full == WhenFull::Grow ||
         (settings.when_full == WhenFull::Reject && !effects.agreed_spare);
}

}  // namespace

uint64_t Cache::bytes() const {
  return store_.bytes() + ever_.bytes() + (guard_ ? guard_->bytes() : 0) +
         (rebuild_ ? rebuild_->guard.bytes() : 0);
}

void Cache::create(const Effects& /*effects*/) {
  const Guard::Size size = Guard::size_for(settings_, 0);
  charge(size.shape.bytes());
  guard_ = std::make_unique<Guard>(last_guard_id_, size);
  settle();
}

Cache::Lookups Cache::get(Keys keys, Hashes hashes, Millis now, const Receiver& receive) const {
  Lookups lookups{.fp_rate = guard_->table().fp_rate()};
  std::vector<uint8_t> passed(keys.size());
  guard_->table().find(hashes, passed, 1);
  const auto stamp = settings_.max_bytes != 0 ? std::optional(store_.tick()) : std::nullopt;
  store_.visit(hashes, passed, [&](size_t i) {
    if (passed[i] == 0) {
      ++lookups.stats.bloom_misses;
      receive(Outcome::BloomMiss, {});
    } else if (const auto entry = store_.find(hashes[i], keys[i], stamp);
               entry && entry->expires_at > now) {
      ++lookups.stats.hits;
      receive(Outcome::Hit, entry->value);
    } else {
      ++lookups.stats.misses;
      receive(Outcome::MissBloomFp, {});
    }
  });
  if (lookups.stats.hits != keys.size()) guard_->judge(hashes, passed, lookups.evidence);
  return lookups;
}

std::optional<std::string_view> Cache::value_of(std::string_view key, Hash hash, Millis now) const {
  const auto entry = store_.find(hash, key, std::nullopt);
  return entry && entry->expires_at > now ? std::optional(entry->value) : std::nullopt;
}

std::vector<uint8_t> Cache::have_values(Keys keys, Hashes hashes, Millis now) const {
  std::vector<uint8_t> found(keys.size());
  store_.visit(hashes, {}, [&](size_t i) { found[i] = value_of(keys[i], hashes[i], now) ? 1 : 0; });
  return found;
}

bool Cache::holds(std::span<const Put> puts, Hashes hashes, Millis now) const {
  for (size_t i = 0; i < puts.size(); ++i) {
    if (value_of(puts[i].key, hashes[i], now) != puts[i].value) return false;
  }
  return true;
}

void Cache::put(std::span<const Put> puts, Hashes hashes, const Effects& effects) {
  if (puts.empty()) return;
  const Finally settling([this] { settle(); });
  std::vector<Entry> entries(puts.size());
  for (size_t i = 0; i < puts.size(); ++i) {
    if (puts[i].only != Put::Only::Always) require_condition(puts[i], hashes[i], effects.now);
    const Millis ttl = puts[i].ttl != 0 ? puts[i].ttl : settings_.ttl;
    entries[i] = {puts[i].key, puts[i].value, ttl != 0 ? effects.now + ttl : kNever};
  }
  if (settings_.max_bytes != 0) {
    // Expired entries go first, so that no live one is evicted in their place.
    const uint64_t incoming = content_within(settings_.max_bytes, entries);
    while ((store_.content_bytes() + incoming > settings_.max_bytes ||
            bytes() + incoming > memory_.ceiling()) &&
           sweep_if_worthwhile(effects)) {
    }
  }
  size_t new_keys = 0;
  for (bool has_rebuilt = false; !try_put(entries, hashes, new_keys, effects);) {
    if (!rebuild_ && sweep_all(effects) != 0) continue;
    // If a new guard is full too, then chance or chosen keys filled it, and the next is larger.
    const uint64_t keys = has_rebuilt ? guard_->size().capacity : store_.size() + new_keys;
    has_rebuilt = has_rebuilt || !rebuild_;
    make_room_in_guard(keys, effects);
  }
  effects.events.add(Event::Add, puts.size());
  rebuild_ahead(new_keys, effects);
}

void Cache::require_room_for(std::span<const Put> puts, Hashes hashes) const {
  std::unordered_set<std::string_view> new_keys;
  uint64_t content = 0;
  for (size_t i = 0; i < puts.size(); ++i) {
    content += EntryStore::content_bytes({puts[i].key, puts[i].value});
    if (settings_.when_full == WhenFull::Reject && !guard_->table().may_contain(hashes[i]))
      new_keys.insert(puts[i].key);
  }
  if (!new_keys.empty() && keys_held() + new_keys.size() > guard_->size().capacity)
    throw guard_is_full();
  memory_.require_spare(content, memory_.budget().obtainable());
}

AtCapacity Cache::guard_is_full() const {
  return AtCapacity(
      {Fault::NoRoom,
       "the cache's filter is full, with {} live and {} stale keys for a capacity of {}, and "
       "when_full is reject; POST .../rebuild to clear the stale ones, or PATCH a larger "
       "capacity or when_full grow",
       store_.size(), guard_->stale_keys(store_.size()), guard_->size().capacity});
}

void Cache::require_condition(const Put& put, Hash hash, Millis now) const {
  const bool is_present = value_of(put.key, hash, now).has_value();
  if (is_present == (put.only == Put::Only::IfPresent)) return;
  throw Error(Fault::PreconditionFailed, "the key has {}, so nothing was stored",
              is_present ? "a value and If-None-Match is *" : "no value and If-Match is *");
}

/// Returns false, with nothing changed, if the guard has no room for `new_keys` more.
bool Cache::try_put(std::span<const Entry> entries, Hashes hashes, size_t& new_keys,
                    const Effects& effects) {
  const uint64_t held = keys_held();
  EntryStore::Edit edit(store_);
  std::vector<Hash> fresh;
  fresh.reserve(entries.size());
  store_.visit(hashes, {}, [&](size_t i) {
    if (edit.put(hashes[i], entries[i])) fresh.push_back(hashes[i]);
  });
  new_keys = fresh.size();
  const uint64_t before_evicting = bytes();
  if (settings_.max_bytes != 0) evict(edit, settings_.max_bytes, memory_.ceiling());
  try {
    charge();
  } catch (const OutOfMemory& refusal) {
    // The evictions are about to be taken back, so what they freed is lacking too.
    throw OutOfMemory(refusal, refusal.shortfall() + before_evicting - bytes());
  }

  Limit limit;
  if (is_bounded(settings_, effects)) {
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
  if (effects.records != nullptr) {
    Writer operations;
    write_entries(operations, entries);
    write_erasures(operations, edit.erased_keys());
    effects.record(operations);
  }
  kept = true;

  guard_->note(fresh);
  ever_.add(fresh);
  if (rebuild_) rebuild_->guard.add(rebuild_->in_finished_shards(fresh));
  forget(edit, Event::Eviction, effects);
  edit.commit(settings_.seed);
  return true;
}

void Cache::invalidate(Keys keys, Hashes hashes, const Effects& effects) {
  EntryStore::Edit edit(store_);
  store_.visit(hashes, {}, [&](size_t i) { edit.erase(hashes[i], keys[i]); });
  commit_erasures(edit, Event::Remove, effects);
}

void Cache::evict(EntryStore::Edit& edit, uint64_t most_content, uint64_t most_bytes) {
  while ((store_.content_bytes() > most_content || bytes() > most_bytes) &&
         edit.evict(settings_.seed)) {
  }
}

void Cache::evict_down_to(uint64_t most_content, uint64_t most_bytes, const Effects& effects) {
  EntryStore::Edit edit(store_);
  evict(edit, most_content, most_bytes);
  commit_erasures(edit, Event::Eviction, effects);
}

/// Records and completes an edit that has only erased keys, counting each as `event`.
void Cache::commit_erasures(EntryStore::Edit& edit, Event event, const Effects& effects) {
  if (edit.erased_keys().empty()) return;
  Writer operations;
  write_erasures(operations, edit.erased_keys());
  effects.record(operations);
  for (const Hash& key : edit.erased_hashes()) guard_->table().remove(key);
  forget(edit, event, effects);
  edit.commit(settings_.seed);
  settle();
}

/// Tells the guards of an edit's erased keys, which have already left the main guard's table.
void Cache::forget(const EntryStore::Edit& edit, Event event, const Effects& effects) {
  guard_->note_departures(edit.erased_hashes());
  if (rebuild_) rebuild_->guard.remove(rebuild_->in_finished_shards(edit.erased_hashes()));
  effects.events.add(event, edit.erased_hashes().size());
}

/// Frees a shard's expired entries, which already read as absent, and returns their number.
uint64_t Cache::sweep(size_t shard, const Effects& effects) {
  EntryStore::Edit edit(store_);
  edit.erase_expired(shard, effects.now, settings_.seed);
  const uint64_t expired = edit.erased_keys().size();
  commit_erasures(edit, Event::Forgotten, effects);
  return expired;
}

uint64_t Cache::sweep_all(const Effects& effects) {
  uint64_t expired = 0;
  for (size_t shard = 0; shard < EntryStore::kShards; ++shard) expired += sweep(shard, effects);
  return expired;
}

/// The shard with the earliest expiry, if that has come.
std::optional<size_t> Cache::due_shard(Millis now) const {
  if (store_.earliest_expiry() > now) return std::nullopt;
  size_t due = 0;
  for (size_t shard = 1; shard < EntryStore::kShards; ++shard) {
    if (store_.earliest_expiry(shard) < store_.earliest_expiry(due)) due = shard;
  }
  return due;
}

/// Sweeps the shard that is most due, and returns whether it did. It stops for the rest of the
/// second once it has had to look at many entries to find few that had expired.
bool Cache::sweep_if_worthwhile(const Effects& effects) {
  constexpr int64_t kCreditEachSecond = 500'000;
  constexpr int64_t kCreditForEachFound = 64;
  if (effects.now - sweep_credited_at_ >= kSecond) {
    sweep_credited_at_ = effects.now;
    sweep_credit_ = kCreditEachSecond;
  }
  const std::optional<size_t> shard = due_shard(effects.now);
  if (!shard || sweep_credit_ <= 0) return false;
  sweep_credit_ -= static_cast<int64_t>(store_.size_of(*shard)) + 1;
  sweep_credit_ += static_cast<int64_t>(sweep(*shard, effects)) * kCreditForEachFound;
  return true;
}

bool Cache::upkeep(const Effects& effects) {
  if (!rebuild_) return sweep_if_worthwhile(effects);
  continue_rebuild(effects);
  return true;
}

std::optional<uint64_t> Cache::give_way(Sacrifice sacrifice, uint64_t wanted,
                                        const Effects& effects) {
  const uint64_t before = bytes();
  if (sacrifice == Sacrifice::Unused) {
    const std::optional<size_t> shard = due_shard(effects.now);
    if (!shard) return std::nullopt;
    sweep(*shard, effects);
  } else {
    if (settings_.max_bytes == 0 || store_.size() == 0) return std::nullopt;
    evict_down_to(store_.content_bytes(), before - std::min(before, wanted), effects);
  }
  return before - std::min(before, bytes());
}

std::span<char> Cache::take_cold_memory() const {
  return guard_->table().take_cold_memory(store_.size());
}

bool Cache::move_towards(const Settings& next, const Effects& effects) {
  constexpr uint64_t kEvictionStep = 512 * kKiB;
  const uint64_t content = store_.content_bytes();
  if (next == settings_) {
    if (next.max_bytes == 0 || content <= next.max_bytes) return true;
    evict_down_to(std::max(next.max_bytes, content - std::min(content, kEvictionStep)), bytes(),
                  effects);
  } else if (rebuild_) {
    continue_rebuild(effects);
  } else if (next.capacity != settings_.capacity || next.fp_rate != settings_.fp_rate ||
             next.when_full != settings_.when_full) {
    memory_.require_spare(Guard::size_for(next, 0).shape.bytes(), effects.agreed_spare);
    start_rebuild(next, Guard::size_for(next, store_.size()), "its settings changed");
  } else {
    Writer operations;
    write_settings(operations, next);
    effects.record(operations);
    settings_ = next;
    settle();
  }
  return false;
}

std::vector<Hash> Cache::Rebuild::in_finished_shards(Hashes hashes) const {
  std::vector<Hash> part;
  std::copy_if(hashes.begin(), hashes.end(), std::back_inserter(part),
               [this](Hash hash) { return EntryStore::shard_of(hash) < next_shard; });
  return part;
}

std::vector<Hash> Cache::hashes_in(size_t shard) const {
  constexpr size_t kStep = 1024;  // Entries are hashed while they are still in the CPU's cache.
  std::vector<Hash> hashes;
  hashes.reserve(store_.size_of(shard));
  std::vector<Entry> entries;
  for (uint64_t cursor = 0; cursor != EntryStore::kListed; entries.clear()) {
    cursor = store_.list(shard, cursor, kStep, entries);
    for (const Entry& entry : entries) hashes.push_back(hash_key(entry.key, settings_.seed));
  }
  return hashes;
}

uint64_t Cache::start_rebuild() {
  start_rebuild(settings_, guard_->size(), "it was asked to");
  return last_guard_id_;
}

void Cache::start_rebuild(const Settings& settings, const Guard::Size& size,
                          std::string_view reason) {
  assert(!rebuild_);
  charge(size.shape.bytes());
  const uint64_t room = guard_->size().capacity - std::min(guard_->size().capacity, keys_held());
  rebuild_ = std::make_unique<Rebuild>(
      Rebuild{.guard = Guard(++last_guard_id_, size),
              .settings = settings,
              .reason = reason,
              .keys_per_put =
                  2 * static_cast<double>(store_.size() + room) / static_cast<double>(room + 1)});
  settle();
}

void Cache::continue_rebuild(const Effects& effects) {
  const Finally settling([this] { settle(); });
  try {
    // The new table's memory is paged in first, a piece a step. Otherwise the first shard's keys
    // would wait for all of it.
    const std::span<char> cold = rebuild_->guard.table().take_cold_memory(store_.size());
    if (!cold.empty()) return warm(cold);
    sweep(rebuild_->next_shard, effects);
    rebuild_->guard.add(hashes_in(rebuild_->next_shard));
    if (++rebuild_->next_shard == EntryStore::kShards) finish_rebuild(effects);
  } catch (...) {
    rebuild_.reset();
    throw;
  }
}

/// Puts the new guard in place, or starts on a larger one if the keys have outgrown it meanwhile.
void Cache::finish_rebuild(const Effects& effects) {
  std::unique_ptr<Rebuild> done = std::move(rebuild_);
  const Settings next = done->settings;
  const std::string_view reason = done->reason;
  const double fp_rate = done->guard.table().fp_rate();
  const uint64_t capacity = done->guard.size().capacity;
  if (is_bounded(next, effects) && (fp_rate > next.fp_rate || store_.size() > capacity)) {
    if (next.when_full == WhenFull::Reject) {
      throw Error(Fault::Conflict,
                  "the cache's {} live keys do not fit a capacity of {} at {}; give a larger "
                  "capacity, or when_full grow",
                  store_.size(), capacity, format_percent(next.fp_rate));
    }
    done.reset();
    return start_rebuild(next, Guard::size_for(next, std::max(capacity, store_.size())), reason);
  }
  Writer operations;
  write_settings(operations, next);
  write_guard(operations, done->guard);
  effects.record(operations);
  effects.events.add(Event::Rebuild, 1);
  effects.events.add(Event::Growth, capacity > guard_->size().capacity ? 1 : 0);
  log::info("cache_rebuilt", {{"filter", name_},
                              {"reason", reason},
                              {"live_keys", store_.size()},
                              {"stale_keys_cleared", guard_->stale_keys(store_.size())},
                              {"capacity", capacity},
                              {"estimated_fp_rate", fp_rate}});
  settings_ = next;
  *guard_ = std::move(done->guard);
}

/// For a put that does not fit. Finishes the rebuild that is under way, or else does a whole one
/// with room for `keys`, if the settings allow that.
void Cache::make_room_in_guard(uint64_t keys, const Effects& effects) {
  if (!rebuild_ && settings_.when_full != WhenFull::Grow) throw guard_is_full();
  if (!rebuild_) start_rebuild(settings_, Guard::size_for(settings_, keys), "its filter was full");
  try {
    while (rebuild_) continue_rebuild(effects);
  } catch (const Error& error) {
    // A conflict is with the settings that a PATCH asked for, and that request will meet it too.
    if (error.fault() != Fault::Conflict) throw;
  }
}

/// Starts a rebuild ahead of saturation, or does a put's share of one. The put has succeeded, so
/// nothing that goes wrong here may fail it.
void Cache::rebuild_ahead(size_t new_keys, const Effects& effects) try {
  // A cache this small is rebuilt in the moment that it fills, with no need to start early.
  constexpr uint64_t kInstantRebuild = 4096;
  if (rebuild_) {
    rebuild_->keys_owed += rebuild_->keys_per_put * static_cast<double>(new_keys);
    while (rebuild_ && rebuild_->keys_owed > 0) {
      rebuild_->keys_owed -= static_cast<double>(store_.size_of(rebuild_->next_shard));
      continue_rebuild(effects);
    }
  } else if (settings_.when_full == WhenFull::Grow && keys_held() > kInstantRebuild &&
             guard_->is_nearly_full(keys_held(), settings_.fp_rate)) {
    const Guard::Size size = Guard::size_for(settings_, store_.size());
    if (size.shape.bytes() <= memory_.budget().available())
      start_rebuild(settings_, size, "its filter was nearly full");
  }
} catch (const Error& error) {
  log::warning("rebuild_postponed", {{"filter", name_}, {"reason", error.what()}});
}

void Cache::describe(Status& status, Millis /*now*/) const {
  const Table& table = guard_->table();
  status.n = keys_held();
  status.capacity = guard_->size().capacity;
  status.m = table.shape().cells;
  status.k = table.shape().probes();
  status.fill = table.fill();
  status.estimated_fp_rate = table.fp_rate();
  status.distinct_keys = ever_.count();
  status.cache = {.entries = store_.size(), .bytes = store_.content_bytes()};
}

/// Loading puts every entry's key in the guard, so the guard's own cells are stored only if they
/// hold stale keys too.
Structure::Pieces Cache::save(Writer& out, std::vector<exact::Attachment>* /*attachments*/) const {
  write_guard(out, *guard_);
  const bool has_stale_bits = guard_->has_departures();
  out.put(Op::Observations, has_stale_bits);
  ever_.write(out);
  if (has_stale_bits) guard_->write_observations(out);
  return [this, saved_guard = guard_->id(), cells = has_stale_bits ? 0 : Table::kSaved,
          shard = size_t{0}, cursor = uint64_t{0}](Writer& piece) mutable {
    if (cells != Table::kSaved && guard_->id() == saved_guard) {
      piece.put(Op::Cells);
      cells = guard_->table().save(cells, piece);
      return true;
    }
    constexpr uint64_t kPieceBytes = 256 * kKiB;
    const uint64_t step =
        std::min<uint64_t>(256, kPieceBytes * store_.size() / (store_.content_bytes() + 1) + 1);
    std::vector<Entry> entries;
    for (uint64_t size = 0; shard < EntryStore::kShards && size < kPieceBytes;) {
      const size_t listed = entries.size();
      cursor = store_.list(shard, cursor, step, entries);
      for (size_t i = listed; i < entries.size(); ++i) size += entries[i].packed_size();
      if (cursor == EntryStore::kListed) {
        ++shard;
        cursor = 0;
      }
    }
    if (!entries.empty()) write_entries(piece, entries);
    return shard < EntryStore::kShards;
  };
}

void Cache::replay(Op op, Reader& in, const Effects& /*effects*/) {
  if (!guard_ && op != Op::Guard) refuse_misplaced(op);
  switch (op) {
    case Op::Settings:
      replay_settings(in);
      break;
    case Op::Guard: {
      const auto [id, size] = read_guard(in, settings_.kind);
      guard_.reset();
      charge(size.shape.bytes());
      guard_ = std::make_unique<Guard>(last_guard_id_ = id, size);
      break;
    }
    case Op::Observations: {
      const bool has_stale_bits = in.get<bool>();
      ever_.read(in);
      if (has_stale_bits) guard_->read_observations(in);
      break;
    }
    case Op::Cells:
      if (can_remove(settings_.kind)) refuse_misplaced(op);
      guard_->table().load(in);
      break;
    case Op::Put: {
      const std::vector<Entry> entries = read_entries(in);
      std::vector<Hash> hashes(entries.size());
      std::transform(entries.begin(), entries.end(), hashes.begin(),
                     [this](const Entry& entry) { return hash_key(entry.key, settings_.seed); });
      EntryStore::Edit edit(store_);
      store_.visit(hashes, {}, [&](size_t i) { edit.put(hashes[i], entries[i]); });
      edit.commit(settings_.seed);
      ever_.add(hashes);
      break;
    }
    case Op::Invalidate: {
      const std::vector<std::string_view> keys = read_erasures(in);
      const BatchVector<Hash> hashes = hash_keys(keys, settings_.seed);
      EntryStore::Edit edit(store_);
      store_.visit(hashes, {}, [&](size_t i) { edit.erase(hashes[i], keys[i]); });
      edit.commit(settings_.seed);
      if (can_remove(settings_.kind)) break;
      guard_->add(hashes);  // They stay in a Bloom filter, as stale keys.
      guard_->note_departures(hashes);
      break;
    }
    default:
      refuse_misplaced(op);
  }
  charge();
}

void Cache::finish_loading(const Effects& /*effects*/) {
  expect_stored(guard_ != nullptr, "no filter for the cache");
  for (size_t shard = 0; shard < EntryStore::kShards; ++shard) guard_->add(hashes_in(shard));
  guard_->table().recount();
  settle();
}

}  // namespace bloomgauge
