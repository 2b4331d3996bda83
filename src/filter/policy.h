#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "structure/record.h"
#include "structure/settings.h"
#include "table/table.h"

namespace bloomgauge {

/// One table of a filter, described without its cells, which may live anywhere.
///
/// Generations are grouped in epochs. A key is held once within an epoch, and an add always puts
/// it in the newest epoch, so an epoch holds every key added in its time and can be dropped whole.
struct Generation {
  uint64_t id = 0;
  uint64_t epoch = 0;  ///< The id of the generation that began it.
  Shape shape;
  uint64_t capacity = 0;
  double fp_limit = 1;        ///< Its share of the target.
  Millis closes_at = kNever;  ///< No key enters its epoch after this.
  Millis follows = 0;         ///< When the epoch before its own closed; 0 if there was none.
  bool retired = false;       ///< By a manual rotate: kept only while the target has room for it.
  uint64_t keys = 0;          ///< Adds that looked new, so never more than the distinct keys.
  double fp_rate = 0;         ///< From its cells. Not stored.
  /// The target that the filter had passed, with these keys in it, when that was loosened. Zero if
  /// there is none. It is stored apart from the other fields.
  double broken_target = 0;

  void write(Writer& out) const;
  static Generation read(Reader& in);
};

/// Oldest first, and never empty. Only the newest takes new keys.
using Generations = std::vector<Generation>;

/// A change of settings or a merge has the lower limit, so that adds can still open generations.
constexpr size_t kMostGenerationsOnRequest = 120;
constexpr size_t kMostGenerations = 200;

inline bool is_sharded(const Generation& g) { return g.shape.layout == Layout::Sharded; }
bool lists(const Generations& list, uint64_t id);
/// How far back every key is still held, given the oldest generation's `follows`. Empty for a
/// filter without a window that has dropped nothing.
std::optional<Millis> retention(const Settings& settings, Millis follows, Millis now);
/// The chance that an absent key reads as seen in any of them.
double combined_fp_rate(const Generations& generations);
/// The sum of their rates, which is what the policy keeps within the target.
double fp_sum(const Generations& list);
/// The tightest target that any of them broke.
std::optional<double> broken_target(const Generations& list);
/// Reads each generation's `broken_target`.
Generations with_broken_targets(Generations list, Reader& in);
/// The keys held by all but the newest, plus the newest's capacity.
uint64_t allocated_capacity(const Generations& generations);

/// Growth, rotation, windows and resizing, as one rule: the generations' real rates never add up
/// to more than the target. Each function takes the list as it is and returns what it should
/// become, or throws the refusal. Nothing here touches cells.
class Policy {
 public:
  /// `spare_bytes` is how much the tables may grow in all.
  Policy(const Settings& settings, Millis now,
         uint64_t spare_bytes = std::numeric_limits<uint64_t>::max())
      : settings_(settings), now_(now), spare_bytes_(spare_bytes) {}

  Generations first() const;
  /// How many tables like the first it holds at once in steady use.
  size_t epochs_at_once() const;
  /// The keys it can hold as now allocated, given that it holds `n` distinct ones.
  uint64_t capacity(const Generations& list, uint64_t n) const;

  /// What the newest generation may still take.
  Limit room(const Generations& list) const;
  /// For when a key does not fit in that room.
  Generations after_full(Generations list) const;

  /// When the oldest epoch's window ends, or kNever.
  Millis next_expiry(const Generations& list) const;
  /// Whether time has passed a point that calls for `after_time`.
  bool is_due(const Generations& list, bool adding) const;
  Generations after_time(Generations list, bool adding) const;

  /// The size of the table that `keys` more, added by now, would call for, or zero. It errs high.
  uint64_t next_table_bytes(Generations list, uint64_t keys) const;
  Generations after_manual_rotate(Generations list) const;
  /// Fits the list to these settings, which were `before`, and keeps every key.
  Generations after_change(Generations list, const Settings& before) const;
  /// Fits the list of a merged chain to these settings, and keeps every key.
  Generations after_merge(Generations list) const;
  /// Follows a list of sharded tables, which take no keys, with an ordinary one. It may be empty.
  Generations after_sharded(Generations list) const;

 private:
  bool is_exact() const { return settings_.kind == Kind::Exact; }
  Millis epoch_length() const;
  bool may_drop_oldest(const Generations& list) const;
  bool reuses_room() const;
  double allowance(const Generations& list, uint64_t epoch) const;
  double first_share(double allowance) const;
  double later_share(const Generations& list, uint64_t epoch, size_t parts = 4) const;
  Generation sized(uint64_t id, uint64_t epoch, uint64_t capacity, double share) const;
  Generation first_growing(uint64_t id, uint64_t capacity, double allowance) const;
  Generation sized_after(const Generation& newest, uint64_t capacity, double share) const;

  /// What a new epoch takes from the list that it follows, noted before any of that is dropped.
  struct Succession {
    uint64_t id = 0;
    Millis follows = 0;
  };
  Succession succession(const Generations& list) const;
  enum class Older { DropIfReplaced, Keep };
  void open_epoch(Generations& list, Succession next, uint64_t capacity,
                  Older older = Older::DropIfReplaced) const;
  void extend_epoch(Generations& list) const;
  bool has_budget(double spent) const;
  void carry_promises(Generations& list, const Settings& before) const;
  void resize(Generations& list, uint64_t id, bool same_size) const;
  void drop_expired(Generations& list) const;

  const Settings& settings_;
  Millis now_;
  uint64_t spare_bytes_;
};

}  // namespace bloomgauge
