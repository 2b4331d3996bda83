#pragma once

#include <functional>
#include <optional>
#include <span>

#include "cache/entry_store.h"
#include "cache/guard.h"
#include "structure/structure.h"

namespace bloomgauge {

enum class Outcome : uint8_t { Hit, BloomMiss, MissBloomFp };
constexpr auto names_of(Outcome /*any*/) {
  return std::array{"HIT", "BLOOM_MISS", "MISS_BLOOM_FP"};
}

struct Put {
  enum class Only : uint8_t { Always, IfAbsent, IfPresent };

  std::string_view key;
  std::string_view value;
  Millis ttl = 0;  ///< Zero takes the cache's own.
  Only only = Only::Always;
};

/// Values behind a filter, which is called their guard. The guard holds every key that has a value,
/// and a rebuild replaces it with one that holds no others.
class Cache final : public Structure {
 public:
  /// Called once a key, in order. The value is valid only during the call.
  using Receiver = std::function<void(Outcome, std::string_view value)>;

  /// What a batch of lookups came to.
  struct Lookups {
    CacheStats stats;
    Evidence evidence;
    double fp_rate = 0;
  };

  using Structure::Structure;

  Lookups get(Keys keys, Hashes hashes, Millis now, const Receiver& receive) const;
  /// 1 for each key that `get` would find. Nothing is counted, and no entry becomes recently used.
  std::vector<uint8_t> have_values(Keys keys, Hashes hashes, Millis now) const;
  /// Whether each key already has the value that its put gives.
  bool holds(std::span<const Put> puts, Hashes hashes, Millis now) const;
  void put(std::span<const Put> puts, Hashes hashes, const Effects& effects);
  void invalidate(Keys keys, Hashes hashes, const Effects& effects);
  /// A shared cache cannot refuse a put for room once that is in the log, since its copies evict
  /// and rebuild each at their own time. So the sidecar that takes the request asks this first.
  void require_room_for(std::span<const Put> puts, Hashes hashes) const;
  uint64_t live_keys() const { return store_.size(); }

  /// Begins a guard of the present size, and returns the id that it will have. No rebuild may be
  /// under way.
  uint64_t start_rebuild();
  /// Takes one step. If it throws, the rebuild has been given up.
  void continue_rebuild(const Effects& effects);
  bool is_rebuilding() const { return rebuild_ != nullptr; }
  uint64_t guard_id() const { return guard_->id(); }

  void describe(Status& status, Millis now) const override;
  void create(const Effects& effects) override;
  void replay(Op op, Reader& in, const Effects& effects) override;
  void finish_loading(const Effects& effects) override;
  Pieces save(Writer& out, std::vector<exact::Attachment>* attachments) const override;
  bool move_towards(const Settings& next, const Effects& effects) override;
  bool upkeep(const Effects& effects) override;
  Millis next_garbage() const override { return store_.earliest_expiry(); }
  std::optional<uint64_t> give_way(Sacrifice sacrifice, uint64_t wanted,
                                   const Effects& effects) override;
  std::span<char> take_cold_memory() const override;

 private:
  /// A guard being built aside, a shard of the store at a time. Writes to the shards that are done
  /// go to both guards, so it is whole when the last shard is.
  struct Rebuild {
    Guard guard;
    Settings settings;  // These come into force when it is finished.
    std::string_view reason;
    size_t next_shard = 0;
    // Each new key that is put obliges its put to move this many keys into the new guard, so that
    // the rebuild ends before the old guard is full.
    double keys_per_put = 0;
    double keys_owed = 0;

    std::vector<Hash> in_finished_shards(Hashes hashes) const;
  };

  uint64_t keys_held() const { return store_.size() + guard_->stale_keys(store_.size()); }
  uint64_t bytes() const;
  uint64_t evictable_bytes() const { return settings_.max_bytes != 0 ? store_.entry_bytes() : 0; }
  void settle() { memory_.settle(bytes(), evictable_bytes()); }
  void charge(uint64_t more = 0) { memory_.charge(bytes() + more, evictable_bytes()); }

  std::optional<std::string_view> value_of(std::string_view key, Hash hash, Millis now) const;
  AtCapacity guard_is_full() const;
  void require_condition(const Put& put, Hash hash, Millis now) const;
  bool try_put(std::span<const Entry> entries, Hashes hashes, size_t& new_keys,
               const Effects& effects);
  void evict(EntryStore::Edit& edit, uint64_t most_content, uint64_t most_bytes);
  void evict_down_to(uint64_t most_content, uint64_t most_bytes, const Effects& effects);
  void commit_erasures(EntryStore::Edit& edit, Event event, const Effects& effects);
  void forget(const EntryStore::Edit& edit, Event event, const Effects& effects);
  uint64_t sweep(size_t shard, const Effects& effects);
  uint64_t sweep_all(const Effects& effects);
  std::optional<size_t> due_shard(Millis now) const;
  bool sweep_if_worthwhile(const Effects& effects);

  std::vector<Hash> hashes_in(size_t shard) const;
  void start_rebuild(const Settings& settings, const Guard::Size& size, std::string_view reason);
  void finish_rebuild(const Effects& effects);
  void make_room_in_guard(uint64_t keys, const Effects& effects);
  void rebuild_ahead(size_t new_keys, const Effects& effects);

  EntryStore store_;
  std::unique_ptr<Guard> guard_;
  std::unique_ptr<Rebuild> rebuild_;
  uint64_t last_guard_id_ = 0;
  /// How many more entries may be looked at this second in search of expired ones.
  int64_t sweep_credit_ = 0;
  Millis sweep_credited_at_ = 0;
  DistinctCounter ever_;
};

}  // namespace bloomgauge
