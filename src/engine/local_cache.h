#pragma once

#include <optional>

#include "engine/cache.h"
#include "engine/entry_store.h"
#include "engine/guard.h"

namespace bloomgauge {

/// A cache whose values are in this process.
class LocalCache final : public Cache {
 public:
  using Cache::Cache;

  void get(Keys keys, const Receiver& receive) override;
  void put(std::span<const Put> puts) override;
  void invalidate(Keys keys) override;
  void create() override;

  // local_cache_rebuild.cpp
  uint64_t rebuild() override;
  void patch(const SettingsEdit& edit) override;

  // local_cache_records.cpp
  void replay(Op op, Reader& in) override;
  void finish_loading() override;

 private:
  /// A guard being built aside, a shard of the store at a time. Writes to the shards that are done
  /// go to both guards, so it is whole when the last shard is.
  struct Rebuild {
    Guard guard;
    Settings settings;  // In force once it is finished.
    std::string_view reason;
    size_t next_shard = 0;
    double keys_per_put = 0;  // The pace at which puts help, to finish before the old guard fills.
    double keys_owed = 0;
  };

  void describe(Status& status) const override;
  void do_upkeep() override;
  std::optional<uint64_t> release(Sacrifice sacrifice, uint64_t wanted) override;
  uint64_t count_evictable() const override;

  uint64_t keys_held() const { return store_.size() + guard_->stale_keys(store_.size()); }
  uint64_t bytes() const;
  bool try_put(std::span<const Entry> entries, Hashes hashes, size_t& new_keys);
  void evict(EntryStore::Edit& edit, uint64_t most_content, uint64_t most_bytes);
  void commit_erasures(EntryStore::Edit& edit, Event event);
  void forget(const EntryStore::Edit& edit, Event event);
  uint64_t sweep(size_t shard);
  uint64_t sweep_all();
  std::optional<size_t> due_shard(Millis time) const;
  void sweep_before_evicting(uint64_t incoming, Millis time);

  // local_cache_rebuild.cpp
  std::vector<Hash> rebuilt_part(Hashes hashes) const;
  std::vector<Hash> hashes_in(size_t shard) const;
  void start_rebuild(const Settings& settings, const Guard::Size& size, std::string_view reason);
  void rebuild_shard();
  void rebuild_for(uint64_t keys);
  void finish_rebuild();
  void rebuild_ahead(size_t new_keys);
  void let_others_in() const;
  void rebuild_in_steps(const std::function<void()>& start);

  // local_cache_records.cpp
  Pieces save(Writer& out) const override;
  void write_tallies(Writer& out) const override;
  static void write_guard(Writer& out, const Guard& guard);
  static void write_entries(Writer& out, std::span<const Entry> entries);
  static void write_erasures(Writer& out, Keys keys);
  void replay_guard(Reader& in);
  void replay_entries(Reader& in);
  void replay_erasures(Reader& in);

  EntryStore store_;
  std::optional<Guard> guard_;
  std::optional<Rebuild> rebuild_;
  uint64_t last_guard_id_ = 0;
  size_t sweep_hand_ = 0;
  int64_t sweep_credit_ = 0;  // How many more entries puts may look at in search of expired ones.
  Millis sweep_credited_at_ = 0;
  DistinctCounter ever_;
  FpMeter meter_;
};

}  // namespace bloomgauge
