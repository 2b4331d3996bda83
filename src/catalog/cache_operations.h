#pragma once

#include <optional>

#include "cache/cache.h"
#include "catalog/operation.h"

/// The keys and values that these are given must outlive them.
namespace bloomgauge {

/// An operation on a batch of a cache's keys.
class CacheOperation : public Operation {
 public:
  void prepare(Hashing hashing) override { hashes(hashing); }

 protected:
  CacheOperation(Role role, Keys keys) : Operation(role), keys_(keys) {}

  /// They are worked out again only if the cache has come to have another seed.
  Hashes hashes(Hashing hashing);

  Keys keys_;
  /// What `keys_` refers to, if the caller did not give a list of keys.
  std::vector<std::string_view> own_keys_;

 private:
  std::optional<LazyHashes> hashes_;
};

/// If the batch has a context, its hits go to the skip log.
class Get final : public CacheOperation {
 public:
  /// `receive` is called under the cache's lock.
  Get(const Batch& batch, Cache::Receiver receive);

  bool step(Structure& structure, const Effects& effects) override;
  void report(const Counters& counters) override;

 private:
  const Batch batch_;
  Cache::Receiver receive_;
  Cache::Lookups lookups_;
  Hashes hashed_;
  uint64_t seed_ = 0;
  std::vector<uint8_t> hits_;
};

/// Puts every entry or none, and completes their claims.
class PutAll final : public CacheOperation {
 public:
  /// With a `claimant`, nothing is put unless the claim on each key is still its own. If the
  /// cache already holds those very values, that is a repeat of its put, and is not refused.
  explicit PutAll(std::span<const Put> puts, std::optional<uint64_t> claimant = std::nullopt);
  PutAll(Reader& proposal, CommandCode command);

  void propose(const Structure& structure, Writer& out) override;
  bool step(Structure& structure, const Effects& effects) override;

  /// The first entry whose claim was lost, if that is why nothing was put.
  std::optional<size_t> lost() const { return lost_; }

 private:
  void list_keys();

  std::optional<uint64_t> claimant_;
  std::optional<size_t> lost_;
  std::span<const Put> puts_;
  std::vector<Put> proposed_;  // Another sidecar's puts.
};

class Invalidate final : public CacheOperation {
 public:
  explicit Invalidate(Keys keys) : CacheOperation(Role::Erase, keys) {}
  explicit Invalidate(Reader& proposal);

  void propose(const Structure& structure, Writer& out) override;
  bool step(Structure& structure, const Effects& effects) override;
};

/// Clears the stale bits of a cache's guard, keeping m and k. Reads and writes go on meanwhile.
class Rebuild final : public Operation {
 public:
  Rebuild() : Operation(Role::Admin) {}
  explicit Rebuild(Reader& /*proposal*/) : Rebuild() {}

  void propose(const Structure& /*structure*/, Writer& out) override {
    out.put(CommandCode::Rebuild);
  }
  bool step(Structure& structure, const Effects& effects) override;
  uint64_t live_keys() const { return live_keys_; }

 private:
  std::optional<uint64_t> started_guard_;
  uint64_t live_keys_ = 0;
};

}  // namespace bloomgauge
