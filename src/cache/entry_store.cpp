#include "cache/entry_store.h"

#include <algorithm>

namespace bloomgauge {
namespace {

size_t cell_size(const Entry& entry) { return EntryArena::cell_size(entry.packed_size()); }

}  // namespace

uint64_t EntryStore::content_bytes(const Entry& entry) {
  constexpr uint64_t kSlotCharge = 24;
  return std::max<uint64_t>(32, (entry.packed_size() + 8 + 15) / 16 * 16) + kSlotCharge;
}

EntryStore::Slot* EntryStore::find_slot(Hash hash, std::string_view key) const {
  return shards_[shard_of(hash)].index.find(
      tag(hash), [key](const Slot& slot) { return Entry::unpack(slot.entry).key == key; });
}

void EntryStore::prefetch_entry(Hash hash) const {
  if (const Slot* slot = shards_[shard_of(hash)].index.find(tag(hash))) {
    for (const size_t offset : {0U, 64U, 127U}) prefetch_line(slot->entry + offset);
  }
}

std::optional<Entry> EntryStore::find(Hash hash, std::string_view key,
                                      std::optional<uint32_t> stamp) const {
  Slot* slot = find_slot(hash, key);
  if (slot == nullptr) return std::nullopt;
  if (stamp) __atomic_store_n(&slot->used_at, *stamp, __ATOMIC_RELAXED);
  return Entry::unpack(slot->entry);
}

char* EntryStore::exchange(Hash hash, Slot* slot, char* entry, uint32_t stamp) {
  Shard& shard = shards_[shard_of(hash)];
  char* before = slot != nullptr ? slot->entry : nullptr;
  if (slot == nullptr && entry != nullptr) {
    const uint64_t bytes_before = shard.index.bytes();
    shard.index.insert({tag(hash), stamp, entry});
    index_bytes_ += shard.index.bytes() - bytes_before;
    ++size_;
  } else if (entry != nullptr) {
    *slot = {tag(hash), stamp, entry};
  } else if (slot != nullptr) {
    shard.index.erase(slot);
    --size_;
  }
  if (before != nullptr) count_out(Entry::unpack(before));
  if (entry != nullptr) count_in(hash, Entry::unpack(entry));
  return before;
}

void EntryStore::count_in(Hash hash, const Entry& entry) {
  content_bytes_ += content_bytes(entry);
  cell_bytes_ += cell_size(entry);
  Shard& shard = shards_[shard_of(hash)];
  shard.earliest_expiry = std::min(shard.earliest_expiry, entry.expires_at);
  earliest_expiry_ = std::min(earliest_expiry_, entry.expires_at);
}

void EntryStore::count_out(const Entry& entry) {
  content_bytes_ -= content_bytes(entry);
  cell_bytes_ -= cell_size(entry);
}

void EntryStore::shrink_index(Shard& shard) {
  const size_t size = shard.index.size();
  if (size != 0 && shard.index.bytes() <= 2 * FlatTable<Slot>::bytes_for(size + 4)) return;
  const uint64_t before = shard.index.bytes();
  shard.index.resize_for(size + size / 4);
  index_bytes_ -= before - shard.index.bytes();
}

uint64_t EntryStore::list(size_t shard, uint64_t cursor, size_t count,
                          std::vector<Entry>& entries) const {
  constexpr size_t kAhead = 16;
  std::vector<const char*> packed;
  cursor = shards_[shard].index.walk(cursor, count,
                                     [&](const Slot& slot) { packed.push_back(slot.entry); });
  for (size_t i = 0; i < packed.size(); ++i) {
    if (i + kAhead < packed.size()) prefetch_line(packed[i + kAhead]);
    entries.push_back(Entry::unpack(packed[i]));
  }
  return cursor;
}

/// The first entry from a random place on that was not used at `now`. Adds the number of
/// entries passed over to `effort`.
const EntryStore::Slot* EntryStore::sample(uint32_t now, size_t& effort) {
  const uint64_t dice = scramble(++rolls_ * kGoldenRatio);
  for (size_t step = 0; step < kShards; ++step) {
    const std::span<const Slot> slots = shards_[(dice + step) % kShards].index.slots();
    size_t at = reduce(dice, slots.size());
    for (size_t i = 0; i < slots.size(); ++i, at = at + 1 == slots.size() ? 0 : at + 1) {
      if (slots[at].key == 0) continue;
      if (slots[at].used_at != now) return &slots[at];
      ++effort;
    }
  }
  return nullptr;
}

EntryStore::Edit::Edit(EntryStore& store) : store_(store), stamp_(store.tick()) {}

EntryStore::Edit::~Edit() {
  for (; !steps_.empty(); steps_.pop_back()) {
    const Step& step = steps_.back();
    const Entry entry = Entry::unpack(step.after != nullptr ? step.after : step.before);
    if (step.before == step.after) {
      store_.count_out(entry);
      const size_t rest = overwritten_.size() - cell_size(entry);
      overwritten_.copy(step.before, cell_size(entry), rest);
      overwritten_.resize(rest);
      store_.count_in(step.hash, Entry::unpack(step.before));
    } else {
      store_.exchange(step.hash, store_.find_slot(step.hash, entry.key), step.before, stamp_);
      if (step.after != nullptr) store_.arena_.undo_allocate(entry.packed_size());
    }
  }
}

bool EntryStore::Edit::put(Hash hash, const Entry& entry) {
  if (steps_.size() == steps_.capacity()) steps_.reserve(steps_.size() * 4 + 1);
  Slot* slot = store_.find_slot(hash, entry.key);
  if (slot != nullptr) {
    const Entry old = Entry::unpack(slot->entry);
    if (const size_t cell = cell_size(entry); cell == cell_size(old)) {
      overwritten_.append(slot->entry, cell);
      store_.count_out(old);
      store_.count_in(hash, entry);
      entry.pack(slot->entry);
      slot->used_at = stamp_;
      steps_.push_back({hash, slot->entry, slot->entry});
      return false;
    }
  }
  char* packed = store_.arena_.allocate(entry.packed_size());
  entry.pack(packed);
  try {
    steps_.push_back({hash, store_.exchange(hash, slot, packed, stamp_), packed});
  } catch (...) {
    store_.arena_.undo_allocate(entry.packed_size());
    throw;
  }
  return steps_.back().before == nullptr;
}

void EntryStore::Edit::erase(Hash hash, std::string_view key) {
  if (char* before = store_.exchange(hash, store_.find_slot(hash, key), nullptr, stamp_)) {
    steps_.push_back({hash, before, nullptr});
    erased_keys_.push_back(Entry::unpack(before).key);
    erased_hashes_.push_back(hash);
  }
}

bool EntryStore::Edit::evict(uint64_t seed) {
  // This approximates LRU by evicting the oldest of a few samples. Sampling stops early if this
  // edit's own entries are most of the store, since nearly all others must then go anyway.
  constexpr int kSamples = 10;
  constexpr size_t kMostEffort = 16;
  size_t effort = 0;
  const Slot* oldest = store_.sample(stamp_, effort);
  if (oldest == nullptr) return false;
  for (int i = 1; i < kSamples && effort < kMostEffort; ++i) {
    const Slot* other = store_.sample(stamp_, effort);
    if (stamp_ - other->used_at > stamp_ - oldest->used_at) oldest = other;
  }
  const std::string_view key = Entry::unpack(oldest->entry).key;
  erase(hash_key(key, seed), key);
  return true;
}

void EntryStore::Edit::erase_expired(size_t shard, Millis now, uint64_t seed) {
  if (store_.earliest_expiry(shard) > now) return;
  std::vector<Entry> entries;
  entries.reserve(store_.size_of(shard));
  store_.list(shard, 0, store_.size_of(shard) * 2 + 1, entries);
  Millis earliest = kNever;
  for (const Entry& entry : entries) {
    if (entry.expires_at <= now) {
      erase(hash_key(entry.key, seed), entry.key);
    } else {
      earliest = std::min(earliest, entry.expires_at);
    }
  }
  store_.shards_[shard].earliest_expiry = earliest;
  for (const Shard& other : store_.shards_) earliest = std::min(earliest, other.earliest_expiry);
  store_.earliest_expiry_ = earliest;
}

void EntryStore::Edit::commit(uint64_t seed) {
  std::vector<char*> freed;
  for (const Step& step : std::exchange(steps_, {})) {
    if (step.before != nullptr && step.before != step.after) freed.push_back(step.before);
  }
  store_.arena_.free(freed, [&](const char* from, char* to) {
    const Hash hash = hash_key(Entry::unpack(from).key, seed);
    const auto points_there = [from](const Slot& slot) { return slot.entry == from; };
    store_.shards_[shard_of(hash)].index.find(tag(hash), points_there)->entry = to;
  });
  for (const Hash& hash : erased_hashes_) store_.shrink_index(store_.shards_[shard_of(hash)]);
}

}  // namespace bloomgauge
