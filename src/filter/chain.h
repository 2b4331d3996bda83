#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "exact/spilling_table.h"
#include "filter/policy.h"

namespace bloomgauge {

/// For each key of a batch, the place in the list of the generation that holds it.
using Homes = std::vector<uint8_t>;
constexpr uint8_t kNoHome = 255;

/// A list of generations with their tables in this process. A copy shares the tables, so that a
/// change of the list can be tried and given up.
class Chain {
 public:
  /// Returns the chain that should follow one whose newest generation is full.
  using MakeRoom = std::function<Chain(const Chain&)>;

  /// What an add did.
  struct Addition {
    /// A long batch can move the rate far, so it is kept for each stretch of keys.
    struct Stretch {
      size_t end;
      double fp_rate;  ///< The mean over its keys.
    };

    std::vector<Stretch> stretches;
    std::vector<uint8_t> seen;
    Homes homes;            ///< kNoHome if the generation was dropped later in the batch.
    size_t last_drop = 0;   ///< How many keys came before the last drop of a generation.
    bool relisted = false;  ///< Whether the list changed.
  };

  /// Exact tables go to `spill` under the filter's name. Both must outlive the chain.
  Chain(std::string_view filter, exact::Spill& spill) : filter_(filter), spill_(&spill) {}

  const Generations& generations() const { return generations_; }
  Table& table(size_t place) const { return *tables_[place]; }
  /// Null unless it is of kind exact.
  exact::SpillingTable* exact_table(size_t place) const;
  /// The table of the generation with this id, or null.
  Table* find_table(uint64_t id) const;
  uint64_t bytes() const;
  Halves halves_read() const;

  /// The memory that `relisted(next)` would take beyond this chain's.
  uint64_t growth_for(const Generations& next) const;
  /// The chain for `next`: known generations keep their tables, and new ones get empty tables,
  /// the first of which may use `spare`.
  Chain relisted(Generations next, Pages spare = {}) const;
  /// The keys of both Bloom chains as one epoch, which ends with a copy of the tables of `other`.
  /// A table whose bits another holds is left out, so a later export replaces an earlier one.
  /// Tables of one shape are united where that stays within their share and within `target`.
  Chain merged_with(const Chain& other, double target) const;

  std::vector<uint8_t> check(Hashes keys) const;

  /// Adds every key, then calls `commit`. If that or `make_room` throws, all is as it was.
  Addition add(Hashes keys, const Policy& policy, const MakeRoom& make_room,
               const std::function<void(const Addition&)>& commit);
  /// Takes each key out once, then calls `commit`. If that throws, the keys are put back.
  Homes remove(Hashes keys, const std::function<void(const Homes&)>& commit);

  /// Repeats an add from its outcome. `newest_keys` is the newest generation's count after it.
  void replay_add(Hashes keys, const Homes& homes, uint64_t newest_keys);
  void replay_remove(Hashes keys, const Homes& homes);
  /// A key in an exact table that is older than its home.
  struct Copy {
    size_t place;
    Hash key;
  };
  /// `seen` saves looking for the keys that were new. It may be empty. This reads the disk, and so
  /// may throw.
  std::vector<Copy> find_older_copies(Hashes keys, const Homes& homes,
                                      std::span<const uint8_t> seen = {}) const;
  /// Removes those copies, so that each key is only in its home and is counted once.
  void drop(const std::vector<Copy>& copies);
  /// As SpillingTable::growth_for, for an add or a remove. It is zero for the other kinds.
  uint64_t growth_to_add(uint64_t keys) const;
  uint64_t growth_to_remove(uint64_t keys) const;
  /// As SpillingTable::obstacle, for all of its tables.
  std::function<void()> obstacle(Hashes keys, bool adds) const;

  /// Brings each generation's rate and count up to date with its table.
  void refresh();

 private:
  struct Progress;

  std::shared_ptr<Table> make_table(const Shape& shape, Pages spare) const;
  void refresh(size_t place);
  void take_in(const Generation& incoming, const std::shared_ptr<Table>& table, double target);
  bool add_some(Hashes keys, const Limit& limit, Progress& progress);

  std::string_view filter_;
  exact::Spill* spill_;
  Generations generations_;
  std::vector<std::shared_ptr<Table>> tables_;
};

}  // namespace bloomgauge
