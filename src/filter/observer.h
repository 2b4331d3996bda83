#pragma once

#include <bitset>
#include <optional>
#include <vector>

#include "filter/chain.h"
#include "structure/fp_meter.h"
#include "structure/skip.h"
#include "table/distinct_counter.h"
#include "table/shadow.h"

namespace bloomgauge {

/// What the shadows made of one batch's answers.
struct Judgement {
  std::vector<Verdict> verdicts;  ///< Empty if all are unknown.
  Evidence evidence;              ///< Of a check.
  /// Of an add, for each of its stretches up to the last that gave any.
  std::vector<Evidence> by_stretch;
};

/// Watches the keys that enter a filter, to tell how many there are and which answers were wrong.
/// Each epoch has a shadow and a counter, which go when it does. Nothing here changes an answer.
/// An exact filter has no wrong answers and counts its own keys, so it gets only a lifetime count.
///
/// It never saw the keys of a sharded table. While the list has one, no answer can be judged, and
/// the keys held are that table's own count plus those that it did not already seem to hold.
class Observer {
 public:
  /// Call after each change of the chain's list or of the settings.
  void follow(const Generations& list, const Settings& settings);

  void judge(Hashes keys, const std::vector<uint8_t>& seen, Judgement& judgement) const;
  /// Records an add, judging each key against the keys before it.
  void add(Hashes keys, const Chain::Addition& addition, Judgement& judgement);
  void replay_add(Hashes keys, const Homes& homes);
  void remove(Hashes keys, const Homes& homes);
  /// Takes in all that `other` saw, leaving the one epoch of a merged chain.
  void merge(const Observer& other);

  /// Distinct keys held by `list`, which is the one it follows.
  uint64_t keys_held(const Generations& list) const;
  uint64_t keys_ever() const;
  /// For a filter that has held this many keys before any that will be seen here.
  void start_lifetime_at(uint64_t keys) { ever_.emplace().add_unknown(keys); }

  uint64_t bytes() const;
  /// The most that an add of `keys` could take beyond that.
  uint64_t growth_for(size_t keys) const;

  void write(Writer& out) const;
  void read(Reader& in);

 private:
  struct Epoch {
    uint64_t id = 0;
    Shadow shadow;
    DistinctCounter since;  // Every key added since the epoch began, in later epochs too.
    uint64_t allowance = 0;
    bool is_sharded = false;  // Then `since` leaves out the keys that a sharded table holds.
  };
  /// The sharded tables of the list.
  struct Sharded {
    std::bitset<kNoHome + 1> places;
    uint64_t keys = 0;
    double fp_rate = 0;
  };

  DistinctCounter& lifetime() { return ever_ ? *ever_ : epochs_.front().since; }
  const Shadow& narrowest() const;
  void judge_seen(Hashes keys, std::span<uint32_t> indices, Evidence& evidence,
                  std::vector<Verdict>& verdicts) const;
  uint64_t keys_counted() const;
  void count_beyond_sharded(Hashes keys, const Homes& homes, std::span<const uint8_t> seen);
  /// Calls `before_shadowing` with the index of each key that may be about to enter a shadow.
  template <class Visit>
  void record(Hashes keys, const Homes& homes, Visit before_shadowing);

  std::vector<Epoch> epochs_;
  std::vector<uint8_t> epoch_of_home_;
  std::optional<DistinctCounter> ever_;  // The first epoch's counter, once that epoch has gone.
  Sharded sharded_;
  Kind kind_ = Kind::Bloom;
  bool saturates_ = false;
};

}  // namespace bloomgauge
