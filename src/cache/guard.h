#pragma once

#include <memory>

#include "structure/fp_meter.h"
#include "structure/settings.h"
#include "table/shadow.h"
#include "table/table.h"

namespace bloomgauge {

/// The filter in front of a cache's values, from one rebuild to the next.
class Guard {
 public:
  struct Size {
    Shape shape;
    uint64_t capacity = 0;
  };
  /// For the capacity in the settings, or for twice `keys` if a growing cache needs that.
  static Size size_for(const Settings& settings, uint64_t keys);

  /// `id` tells it from the cache's earlier and later guards.
  Guard(uint64_t id, const Size& size);

  uint64_t id() const { return id_; }
  Size size() const { return {table_->shape(), capacity_}; }
  Table& table() const { return *table_; }
  uint64_t bytes() const { return table_->bytes() + shadow_.bytes() + held_.bytes(); }

  /// Whether a growing cache should start to rebuild, with that many keys held and that target.
  bool is_nearly_full(uint64_t keys, double fp_rate) const;

  /// Notes keys that have been put in the table.
  void note(Hashes keys);
  /// Puts keys in the table, and notes them.
  void add(Hashes keys);
  /// Notes keys that left the cache, and the table too unless it is a Bloom filter.
  void note_departures(Hashes keys);
  /// Takes keys out of the table if it can, and notes that they left.
  void remove(Hashes keys);
  bool has_departures() const { return departures_ != 0; }
  /// Of the keys it holds, how many are not among the cache's `live` ones.
  uint64_t stale_keys(uint64_t live) const;

  /// Gathers the answers for keys that it provably never held. Stale keys are not among them.
  void judge(Hashes keys, const std::vector<uint8_t>& passed, Evidence& evidence) const;

  void write_observations(Writer& out) const;
  void read_observations(Reader& in);

 private:
  uint64_t id_;
  uint64_t capacity_;
  std::unique_ptr<Table> table_;
  Shadow shadow_;
  DistinctCounter held_;
  uint64_t departures_ = 0;
};

}  // namespace bloomgauge
