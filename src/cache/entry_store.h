#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "cache/entry.h"
#include "cache/entry_arena.h"
#include "table/flat_table.h"

namespace bloomgauge {

/// A cache's values, by key. The index is in shards, so that growing one never takes long.
/// It holds no lock: const calls may overlap each other, and nothing else.
class EntryStore {
 public:
  static constexpr size_t kShards = 256;
  static constexpr uint64_t kListed = std::numeric_limits<uint64_t>::max();
  static size_t shard_of(Hash hash) { return hash.high >> 56; }

  /// Changes to the store, which are taken back unless committed.
  class Edit {
   public:
    explicit Edit(EntryStore& store);
    Edit(const Edit&) = delete;
    Edit& operator=(const Edit&) = delete;
    ~Edit();

    /// Returns whether the key is new.
    bool put(Hash hash, const Entry& entry);
    void erase(Hash hash, std::string_view key);
    /// Erases one entry that was used long ago and not by this edit. False if there is none.
    bool evict(uint64_t seed);
    void erase_expired(size_t shard, Millis now, uint64_t seed);
    /// Entries move, so every Entry that was read before is invalid afterwards.
    void commit(uint64_t seed);

    /// The keys erased so far, valid until the commit.
    const std::vector<std::string_view>& erased_keys() const { return erased_keys_; }
    const std::vector<Hash>& erased_hashes() const { return erased_hashes_; }

   private:
    /// If `before` and `after` are one cell, its old bytes are in `overwritten_`.
    struct Step {
      Hash hash;
      char* before;
      char* after;
    };

    EntryStore& store_;
    uint32_t stamp_;
    std::vector<Step> steps_;
    std::string overwritten_;
    std::vector<std::string_view> erased_keys_;
    std::vector<Hash> erased_hashes_;
  };

  EntryStore() = default;
  EntryStore(const EntryStore&) = delete;
  EntryStore& operator=(const EntryStore&) = delete;

  /// Calls `use(i)` for each key, with the slots and entries loaded ahead: of the keys marked in
  /// `wanted`, or of all if that is empty.
  template <class Use>
  void visit(Hashes hashes, std::span<const uint8_t> wanted, Use use) const {
    constexpr size_t kAhead = 12;
    const auto is_wanted = [&](size_t i) {
      return i < hashes.size() && (wanted.empty() || wanted[i] != 0);
    };
    for (size_t i = 0; i < hashes.size() + 2 * kAhead; ++i) {
      if (is_wanted(i)) shards_[shard_of(hashes[i])].index.prefetch(tag(hashes[i]));
      if (is_wanted(i - kAhead)) prefetch_entry(hashes[i - kAhead]);
      if (i >= 2 * kAhead) use(i - 2 * kAhead);
    }
  }
  /// A new moment for `find` to mark entries with.
  uint32_t tick() const { return ++clock_; }
  /// Expired entries are found too. With a `stamp`, marks the entry as used then.
  std::optional<Entry> find(Hash hash, std::string_view key, std::optional<uint32_t> stamp) const;

  uint64_t size() const { return size_; }
  uint64_t size_of(size_t shard) const { return shards_[shard].index.size(); }
  /// What max_bytes bounds: the entries, rounded up, with a fixed charge for their index slots.
  uint64_t content_bytes() const { return content_bytes_; }
  static uint64_t content_bytes(const Entry& entry);
  /// The memory that it holds, or will hold at most once the edit under way is committed.
  uint64_t bytes() const { return entry_bytes() + sizeof *this; }
  /// The part of that which erasing every entry would free.
  uint64_t entry_bytes() const { return arena_.bytes_for(cell_bytes_) + index_bytes_; }
  /// No entry expires before this.
  Millis earliest_expiry() const { return earliest_expiry_; }
  /// No entry of the shard expires before this.
  Millis earliest_expiry(size_t shard) const { return shards_[shard].earliest_expiry; }

  /// Appends about `count` of a shard's entries. The cursor runs from 0 to kListed.
  uint64_t list(size_t shard, uint64_t cursor, size_t count, std::vector<Entry>& entries) const;

 private:
  struct Slot {
    uint32_t key;
    uint32_t used_at;
    char* entry;
  };
  struct Shard {
    FlatTable<Slot> index;
    Millis earliest_expiry = kNever;
  };

  static uint32_t tag(Hash hash) { return nonzero(static_cast<uint32_t>(hash.high)); }
  void prefetch_entry(Hash hash) const;
  Slot* find_slot(Hash hash, std::string_view key) const;
  /// Replaces a key's entry with `entry`, or erases it if that is null, and returns the old one.
  /// `slot` is the key's slot, or null if it has none.
  char* exchange(Hash hash, Slot* slot, char* entry, uint32_t stamp);
  void count_in(Hash hash, const Entry& entry);
  void count_out(const Entry& entry);
  void shrink_index(Shard& shard);
  const Slot* sample(uint32_t now, size_t& effort);

  std::array<Shard, kShards> shards_;
  EntryArena arena_;
  Millis earliest_expiry_ = kNever;
  uint64_t size_ = 0;
  uint64_t content_bytes_ = 0;
  uint64_t cell_bytes_ = 0;
  uint64_t index_bytes_ = 0;
  uint64_t rolls_ = 0;
  mutable std::atomic<uint32_t> clock_{0};
};

}  // namespace bloomgauge
