#pragma once

#include "engine/policy.h"
#include "redis/client.h"

namespace bloomgauge::redis {

/// A shard as a sidecar last saw it.
struct ShardState {
  /// Random, and new with each change of the list. Empty if the shard has not been seen.
  std::string version;
  Settings settings;      ///< With the shard's part of the capacity.
  uint64_t revision = 0;  ///< With `rotations`: the definition that it was last fitted to.
  uint64_t rotations = 0;
  Generations list;
  std::map<uint64_t, uint64_t> bits_set;  ///< By generation id.

  /// Throws if a table is too large for one string.
  void require_storable() const;
  uint64_t bytes() const;
};

/// One independent part of a shared filter: a list of generations, a string of bits and a
/// HyperLogLog for each, all in one slot. It builds the commands, each of which is one atomic step
/// that does nothing unless the state it was built from is still the shard's.
class Shard {
 public:
  /// As many as one step takes, so that no script holds up its server for long.
  static constexpr size_t kMostKeys = 2000;
  static constexpr uint64_t kMostTableBytes = uint64_t{1} << 29;

  enum class Outcome {
    Done,
    Full,      ///< Only the keys that have an answer were added.
    Repeated,  ///< The answers are those stored for the receipt.
    Stale,     ///< Nothing was done, and the state is now the shard's.
    Lost,
  };
  struct Result {
    Outcome outcome;
    std::string_view answers;  ///< A '1' or '0' for each key.
    uint64_t held = 0;         ///< From a survey: the distinct keys now, and ever.
    uint64_t ever = 0;
  };
  /// Where an add's answers are kept for a repeat of it, and how many keys came before these.
  struct Receipt {
    std::string id;
    size_t answered = 0;
  };

  Shard(const std::string& name, uint64_t incarnation, uint32_t index);
  /// Matches the keys of every shard of that incarnation.
  static std::string pattern(const std::string& name, uint64_t incarnation);

  Command create(const ShardState& first) const;
  /// Also does nothing if a key was added since `state`, on whose counts `next` was decided.
  Command relist(const ShardState& state, const ShardState& next) const;
  Command survey(const ShardState& state) const;
  Command check(const ShardState& state, Hashes keys) const;
  /// Stops before the first key that would pass `limit`; under `reject` it then adds none.
  Command add(const ShardState& state, Hashes keys, Limit limit, const Receipt& receipt) const;

  /// Reads the reply to any but `create`, and updates `state` by it.
  static Result read(const Reply& reply, ShardState& state);

 private:
  std::string key(std::string_view part) const { return prefix_ + std::string(part); }
  std::string key(std::string_view part, const Generation& generation) const;
  /// The keys and arguments that every step begins with.
  std::pair<Words, Words> opening(const ShardState& state) const;
  void append_changes(const Generations& before, const ShardState& next, Words& keys,
                      Words& arguments) const;

  std::string prefix_;
};

}  // namespace bloomgauge::redis
