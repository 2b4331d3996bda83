#pragma once

#include "redis/shard.h"
#include "redis/shared.h"

namespace bloomgauge::redis {

/// A Bloom filter whose bits are in the store, in independent shards. Unlike a local one, an add
/// that throws may have added the keys of some shards.
class SharedFilter final : public Shared<Filter> {
 public:
  using Shared::Shared;

  Answers check(const Batch& batch) override { return look_up(batch, Purpose::Check); }
  Answers add(const Batch& batch) override;
  Answers remove(const Batch& batch) override;
  Rotation rotate(std::optional<uint64_t> capacity) override;

 private:
  enum class Purpose { Check, Add, Survey };
  struct Visit;

  /// What this sidecar last saw of one shard.
  struct Sighting {
    ShardState state;
    std::chrono::steady_clock::time_point time;
    uint64_t held = 0;  ///< From its HyperLogLogs, as is `ever`.
    uint64_t ever = 0;

    uint64_t keys() const;
  };

  void require_supported(const Settings& settings) const override;
  void build(Definition& definition) override;
  void demolish(uint64_t incarnation) override;
  void vet(const Definition& next) override;
  bool follow(const Definition& definition) override;
  void describe_data(Status& status) const override;
  void write_counts(Writer& out) const override { write_skip_tallies(out); }
  void read_counts(Reader& in) override { read_skip_tallies(in); }

  Answers look_up(const Batch& batch, Purpose purpose);
  std::string claim_receipt(std::string_view idempotency_key, Hashes hashes,
                            const Definition& definition);
  Visit start_visit(const Definition& definition, uint32_t index) const;
  /// Sees every visit through, a round trip at a time. Returns false if a shard is lost.
  bool make_visits(std::span<Visit> visits, const Definition& definition, Purpose purpose);
  Command next_step(Visit& visit, const Definition& definition, Purpose purpose) const;
  std::optional<ShardState> due_change(Visit& visit, const Definition& definition,
                                       Purpose purpose) const;
  void note_change(const Visit& visit, const Generations& before) const;
  void remember(const Visit& visit, const Definition& definition,
                std::chrono::steady_clock::time_point time, const Shard::Result& result);
  double fp_rate() const;

  mutable std::mutex sightings_mutex_;
  uint64_t sighted_incarnation_ = 0;
  std::vector<Sighting> sightings_;
};

}  // namespace bloomgauge::redis
