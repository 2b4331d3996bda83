#include "engine/entry_store.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace bloomgauge {

EntryStore::~EntryStore() {
  for (const Shard& shard : shards_) shard.index.for_each([](Slot slot) { std::free(slot.entry); });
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

char* EntryStore::exchange(Hash hash, std::string_view key, char* entry, uint32_t stamp) {
  Shard& shard = shards_[shard_of(hash)];
  Slot* slot = find_slot(hash, key);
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
  if (before != nullptr) heap_bytes_ -= Entry::unpack(before).heap_bytes();
  if (entry != nullptr) {
    const Entry added = Entry::unpack(entry);
    heap_bytes_ += added.heap_bytes();
    shard.earliest_expiry = std::min(shard.earliest_expiry, added.expires_at);
  }
  return before;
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

std::vector<Entry> EntryStore::list(size_t shard) const {
  std::vector<Entry> entries;
  entries.reserve(size_of(shard));
  list(shard, 0, size_of(shard) * 2 + 1, entries);
  return entries;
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
    const std::string_view key =
        Entry::unpack(step.after != nullptr ? step.after : step.before).key;
    std::free(store_.exchange(step.hash, key, step.before, stamp_));
  }
}

bool EntryStore::Edit::put(Hash hash, const Entry& entry) {
  std::unique_ptr<char, decltype(&std::free)> packed(
      static_cast<char*>(std::malloc(entry.packed_size())), &std::free);
  if (!packed) throw std::bad_alloc();
  entry.pack(packed.get());
  if (steps_.size() == steps_.capacity()) steps_.reserve(steps_.size() * 4 + 1);
  char* before = store_.exchange(hash, entry.key, packed.get(), stamp_);
  steps_.push_back({hash, before, packed.release()});
  return before == nullptr;
}

void EntryStore::Edit::erase(Hash hash, std::string_view key) {
  if (char* before = store_.exchange(hash, key, nullptr, stamp_)) {
    steps_.push_back({hash, before, nullptr});
    erased_keys_.push_back(Entry::unpack(before).key);
    erased_hashes_.push_back(hash);
  }
}

bool EntryStore::Edit::evict(uint64_t seed) {
  // Approximate LRU: the oldest of a few, whose ages are read without touching an entry.
  // When this edit's own entries are most of the store, nearly all others must go anyway.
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
  Millis earliest = kNever;
  for (const Entry& entry : store_.list(shard)) {
    if (entry.expires_at <= now) {
      erase(hash_key(entry.key, seed), entry.key);
    } else {
      earliest = std::min(earliest, entry.expires_at);
    }
  }
  store_.shards_[shard].earliest_expiry = earliest;
}

void EntryStore::Edit::commit() {
  for (const Step& step : steps_) std::free(step.before);
  steps_.clear();
}

}  // namespace bloomgauge
