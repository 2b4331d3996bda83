#pragma once

#include "catalog/claims.h"
#include "catalog/filter_operations.h"

/// These serve filters and caches alike.
namespace bloomgauge {

/// One attempt to claim a batch. Its answers are 1 for the keys that are done: seen by a filter, or
/// with a value in a cache.
///
/// The copies of a shared cache evict each by itself, yet must agree on who holds what. So there a
/// key is granted even if it has a value, and `has_idle_grants` tells the caller to release those.
class Claim final : public BatchOperation {
 public:
  /// If a key is busy and none is granted, any `signal` is fired when a new attempt is worthwhile.
  Claim(const Batch& batch, uint64_t claimant, Millis lease, std::shared_ptr<Signal> signal);
  explicit Claim(Reader& proposal);

  void propose(const Structure& structure, Writer& out) override;
  size_t claims_wanted() const override { return batch_.keys.size(); }
  bool step(Structure& structure, const Effects& effects) override;
  void report(const Counters& counters) override;

  /// For each key, how long another's lease on it still runs, or zero.
  const std::vector<Millis>& busy_for() const { return busy_for_; }
  bool has_idle_grants() const { return has_idle_grants_; }

 private:
  const uint64_t claimant_;
  const Millis lease_;
  const std::shared_ptr<Signal> signal_;
  std::optional<Findings> findings_;
  std::vector<Millis> busy_for_;
  bool has_idle_grants_ = false;
  std::unique_ptr<WaitingRoom::Seat> seat_;
};

/// Its answers are 1 for the keys that the claimant still held.
class Release final : public BatchOperation {
 public:
  /// `drops_work` is false for idle grants, which the claimant never hears of.
  Release(Keys keys, uint64_t claimant, bool drops_work = true)
      : BatchOperation(Role::Erase, {.keys = keys}), claimant_(claimant), drops_work_(drops_work) {}
  explicit Release(Reader& proposal)
      : BatchOperation(Role::Erase, proposal),
        claimant_(proposal.get<uint64_t>()),
        drops_work_(proposal.get<bool>()) {}

  void propose(const Structure& structure, Writer& out) override;
  bool step(Structure& structure, const Effects& effects) override;

 private:
  const uint64_t claimant_;
  const bool drops_work_;
};

}  // namespace bloomgauge
