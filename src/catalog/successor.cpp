#include "catalog/successor.h"

#include <algorithm>

#include "filter/filter.h"

namespace bloomgauge {
namespace {

/// Adds or removes hashes, and counts nothing. It may wait for the disk, since nobody waits for it.
class Feed final : public Operation {
 public:
  Feed(Op op, Hashes hashes) : Operation(Role::Admin), op_(op), hashes_(hashes) {}

  bool step(Structure& structure, const Effects& effects) override {
    auto& filter = dynamic_cast<Filter&>(structure);
    if (const auto wait = filter.obstacle(hashes_, op_ == Op::Add)) wait();
    if (op_ == Op::Add) {
      LazyHashes whole(hashes_, filter.settings().seed);
      answers_ = filter.add(whole, {}, effects).seen;
    } else if (can_remove(filter.settings().kind)) {
      answers_ = filter.remove(hashes_, {}, effects);
    } else {
      answers_ = filter.check(hashes_).seen;
    }
    return true;
  }

  /// For each key, whether the filter had it.
  Answers run_on(Holder& holder) {
    if (!hashes_.empty()) holder.run(*this);
    return std::move(answers_);
  }

 private:
  const Op op_;
  const Hashes hashes_;
  Answers answers_;
};

}  // namespace

Successor::Successor(const Catalog& catalog, const Holder& predecessor, const Settings& settings,
                     bool expects_removes)
    : predecessor_(predecessor),
      is_shared_(predecessor.sequencer() != nullptr),
      kind_(settings.kind),
      holder_(catalog.make(predecessor.name(), settings)),
      repeats_memory_(catalog.environment().memory, "the rebuild of " + predecessor.name(), {}) {
  follow_clock();
  holder_->create();
  if (!expects_removes || !is_multiset(kind_)) return;
  witness_ =
      catalog.make(predecessor.name(),
                   {.capacity = kMostCapacity, .fp_rate = kLowestFpRate, .kind = Kind::Exact});
  witness_->create();
}

void Successor::follow_clock() {
  if (is_shared_) holder_->follow_log(predecessor_.read_time(), UINT64_MAX);
}

void Successor::add(Hashes hashes) {
  constexpr uint64_t kRepeatBytes = 64;
  follow_clock();
  Feed(Op::Add, hashes).run_on(*holder_);
  if (!witness_) return;
  const Answers seen = Feed(Op::Add, hashes).run_on(*witness_);
  for (size_t i = 0; i < hashes.size(); ++i) {
    if (seen[i] != 0) ++repeats_[{hashes[i].low, hashes[i].high}];
  }
  repeats_memory_.charge(repeats_.size() * kRepeatBytes);
}

void Successor::remove(Hashes hashes) {
  follow_clock();
  const std::vector<Hash> witnessed = witness_ ? take_witnessed(hashes) : std::vector<Hash>();
  const Answers held = Feed(Op::Remove, witness_ ? Hashes(witnessed) : hashes).run_on(*holder_);
  if (!can_remove(kind_) && std::ranges::count(held, 1) != 0) {
    throw Error(Fault::Conflict,
                "keys were removed from filter {} during the rebuild, and kind bloom cannot "
                "remove, so the rebuild changed nothing; stop the removes, or give another kind",
                predecessor_.name());
  }
}

/// Takes one add of each key off the record, and returns the keys that had one.
std::vector<Hash> Successor::take_witnessed(Hashes hashes) {
  std::vector<Hash> witnessed;
  std::vector<Hash> unrepeated;
  for (const Hash hash : hashes) {
    const auto repeat = repeats_.find({hash.low, hash.high});
    const bool is_repeated = repeat != repeats_.end();
    (is_repeated ? witnessed : unrepeated).push_back(hash);
    if (is_repeated && --repeat->second == 0) repeats_.erase(repeat);
  }
  const Answers held = Feed(Op::Remove, unrepeated).run_on(*witness_);
  for (size_t i = 0; i < unrepeated.size(); ++i) {
    if (held[i] != 0) witnessed.push_back(unrepeated[i]);
  }
  return witnessed;
}

}  // namespace bloomgauge
