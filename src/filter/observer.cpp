#include "filter/observer.h"

#include <algorithm>
#include <cmath>

namespace bloomgauge {

void Observer::follow(const Generations& list, const Settings& settings) {
  kind_ = settings.kind;
  saturates_ = settings.when_full == WhenFull::Saturate;
  if (!ever_ && !epochs_.empty() && epochs_.front().id != list.front().epoch) {
    ever_ = std::move(epochs_.front().since);
  }
  std::vector<Epoch> next;
  epoch_of_home_.clear();
  sharded_ = {};
  uint64_t table_bytes = 0;
  for (const Generation& generation : list) {
    if (next.empty() || next.back().id != generation.epoch) {
      const auto known = std::find_if(epochs_.begin(), epochs_.end(),
                                      [&](const Epoch& e) { return e.id == generation.epoch; });
      next.push_back(known != epochs_.end() ? std::move(*known) : Epoch{.id = generation.epoch});
      next.back().is_sharded = false;
      table_bytes = 0;
    }
    if (is_sharded(generation)) {
      next.back().is_sharded = true;
      next.back().shadow.cover_nothing();
      sharded_.places.set(epoch_of_home_.size());
      sharded_.keys += generation.keys;
      sharded_.fp_rate += (1 - sharded_.fp_rate) * generation.fp_rate;
    }
    table_bytes += generation.shape.bytes();
    next.back().allowance = Shadow::allowance(table_bytes, saturates_ && can_remove(kind_));
    epoch_of_home_.push_back(static_cast<uint8_t>(next.size() - 1));
  }
  epochs_ = std::move(next);
}

const Shadow& Observer::narrowest() const {
  const Shadow* narrowest = &epochs_.front().shadow;
  for (const Epoch& epoch : epochs_) {
    if (epoch.shadow.narrower_than(*narrowest)) narrowest = &epoch.shadow;
  }
  return *narrowest;
}

/// Judges keys that every shadow covers and that were answered "seen". It overwrites `indices`.
void Observer::judge_seen(Hashes keys, std::span<uint32_t> indices, Evidence& evidence,
                          std::vector<Verdict>& verdicts) const {
  if (indices.empty()) return;
  verdicts.resize(keys.size());
  Verdict* const verdict_of = verdicts.data();
  for (const uint32_t i : indices) verdict_of[i] = Verdict::TruePositive;
  for (const Epoch& epoch : epochs_) indices = epoch.shadow.without_held(keys, indices);
  for (const uint32_t i : indices) {
    verdict_of[i] = Verdict::FalsePositive;
    evidence.add(keys[i], true);
  }
}

void Observer::judge(Hashes keys, const std::vector<uint8_t>& seen, Judgement& judgement) const {
  if (kind_ == Kind::Exact) return;
  narrowest().visit_covered(keys, 0, [&](std::span<uint32_t> covered) {
    // The keys are parted by answer without a branch, since a small filter's shadow covers all.
    std::array<uint32_t, Shadow::kStep> unseen;
    size_t seen_count = 0;
    for (size_t j = 0; j < covered.size(); ++j) {
      const uint32_t i = covered[j];
      unseen[j - seen_count] = covered[seen_count] = i;
      seen_count += seen[i];
    }
    judge_seen(keys, covered.first(seen_count), judgement.evidence, judgement.verdicts);
    std::vector<Hash>& negatives = judgement.evidence.true_negatives;
    const size_t count = covered.size() - seen_count;
    negatives.resize(negatives.size() + count);
    std::transform(unseen.data(), unseen.data() + count, std::span(negatives).last(count).begin(),
                   [keys](uint32_t i) { return keys[i]; });
  });
}

/// Counts, for the sharded epochs and the lifetime, the keys that no sharded table holds. A key of
/// an earlier epoch is known only by its answer, so a replay, which has no `seen`, counts it again.
void Observer::count_beyond_sharded(Hashes keys, const Homes& homes,
                                    std::span<const uint8_t> seen) {
  if (sharded_.keys == 0) return;
  const bool goes_by_answers = !seen.empty() && !epochs_.back().is_sharded;
  std::vector<Hash> beyond;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (goes_by_answers ? seen[i] == 0 : !sharded_.places[homes[i]]) beyond.push_back(keys[i]);
  }
  if (ever_) ever_->add(beyond);
  for (Epoch& epoch : epochs_) {
    if (epoch.is_sharded) epoch.since.add(beyond);
  }
}

template <class Visit>
void Observer::record(Hashes keys, const Homes& homes, Visit before_shadowing) {
  if (kind_ == Kind::Exact) return lifetime().add(keys);
  if (ever_ && sharded_.keys == 0) ever_->add(keys);
  const auto epoch_at = [&](size_t i) {
    return homes[i] == kNoHome ? kNoHome : epoch_of_home_[homes[i]];
  };
  // Epochs only rise along a batch, so each has one run of keys.
  for (size_t start = 0, end = 0; start < keys.size(); start = end) {
    const uint8_t index = epoch_at(start);
    end = index == epoch_at(keys.size() - 1) ? keys.size() : start + 1;
    while (end < keys.size() && epoch_at(end) == index) ++end;
    if (index == kNoHome) continue;
    for (size_t older = 0; older <= index; ++older) {
      if (!epochs_[older].is_sharded) epochs_[older].since.add(keys.subspan(start, end - start));
    }
    Epoch& epoch = epochs_[index];
    epoch.shadow.visit_covered(keys.first(end), start, [&](std::span<const uint32_t> covered) {
      for (const uint32_t i : covered) {
        before_shadowing(i);
        epoch.shadow.add(keys[i], epoch.allowance);
      }
    });
  }
}

void Observer::add(Hashes keys, const Chain::Addition& addition, Judgement& judgement) {
  count_beyond_sharded(keys, addition.homes, addition.seen);
  size_t stretch = 0;
  record(keys, addition.homes, [&](uint32_t i) {
    // Answers from before a drop cannot be judged by the shadows that are left.
    if (i < addition.last_drop || !narrowest().covers(keys[i])) return;
    while (addition.stretches[stretch].end <= i) ++stretch;
    judgement.by_stretch.resize(stretch + 1);
    if (addition.seen[i] == 0) return judgement.by_stretch.back().add(keys[i], false);
    judge_seen(keys, {&i, 1}, judgement.by_stretch.back(), judgement.verdicts);
  });
}

void Observer::replay_add(Hashes keys, const Homes& homes) {
  count_beyond_sharded(keys, homes, {});
  record(keys, homes, [](size_t /*index*/) {});
}

void Observer::remove(Hashes keys, const Homes& homes) {
  for (Epoch& epoch : epochs_) {
    for (size_t i = 0; i < keys.size(); ++i) {
      if (homes[i] != kNoHome) epoch.shadow.remove(keys[i], !is_multiset(kind_));
    }
  }
}

void Observer::merge(const Observer& other) {
  const DistinctCounter& others_lifetime = other.ever_ ? *other.ever_ : other.epochs_.front().since;
  if (kind_ == Kind::Exact) return lifetime().merge(others_lifetime);
  if (other.ever_ && !ever_) ever_.emplace().merge(epochs_.front().since);
  if (ever_) ever_->merge(others_lifetime);
  Epoch merged{.since = std::move(epochs_.front().since)};
  merged.since.merge(other.epochs_.front().since);
  for (const Observer* source : {static_cast<const Observer*>(this), &other}) {
    for (const Epoch& epoch : source->epochs_) {
      merged.allowance = std::max(merged.allowance, epoch.allowance);
      merged.shadow.merge(epoch.shadow, merged.allowance);
    }
  }
  epochs_.clear();
  epochs_.push_back(std::move(merged));
}

uint64_t Observer::keys_counted() const {
  const uint64_t counted = epochs_.front().since.count();
  if (sharded_.keys == 0) return counted;
  // New keys that were false positives of the sharded tables were not counted.
  const double beyond = static_cast<double>(counted) / std::max(0.01, 1 - sharded_.fp_rate);
  uint64_t keys = sharded_.keys + static_cast<uint64_t>(std::min(std::round(beyond), 1e18));
  for (const Epoch& epoch : epochs_) keys = std::max(keys, epoch.since.count());
  return keys;
}

uint64_t Observer::keys_ever() const {
  return ever_ && sharded_.keys == 0 ? ever_->count()
                                     : std::max(ever_ ? ever_->count() : 0, keys_counted());
}

uint64_t Observer::keys_held(const Generations& list) const {
  if (!can_remove(kind_)) return keys_counted();
  // A counter cannot forget, so the kinds that remove are counted from what they hold now.
  const Shadow& shadow = epochs_.front().shadow;
  const bool overloaded = saturates_ && combined_fp_rate(list) > 0.5;
  if (is_multiset(kind_) && (shadow.covers_all() || overloaded)) {
    return static_cast<uint64_t>(std::min(shadow.estimate(), 1e19));
  }
  // Keys that were false positives of an older table, or that share a fingerprint, took no room.
  double keys = 0;
  double hidden = 0;
  for (const Generation& generation : list) {
    const double shared = kind_ == Kind::Cuckoo ? generation.fp_rate / 2 : 0;
    keys += static_cast<double>(generation.keys) / std::max(0.01, (1 - hidden) * (1 - shared));
    hidden += (1 - hidden) * generation.fp_rate;
  }
  return static_cast<uint64_t>(std::round(keys));
}

uint64_t Observer::bytes() const {
  uint64_t total = ever_ ? ever_->bytes() : 0;
  for (const Epoch& epoch : epochs_) total += epoch.shadow.bytes() + epoch.since.bytes();
  return total;
}

uint64_t Observer::growth_for(size_t keys) const {
  constexpr uint64_t kMostPerKey = 64;
  const Epoch& newest = epochs_.back();
  const uint64_t most = newest.allowance + newest.since.most_bytes();
  const uint64_t used = newest.shadow.bytes() + newest.since.bytes() + kMostPerKey;
  return std::min(keys * kMostPerKey, most - std::min(most, used));
}

void Observer::write(Writer& out) const {
  out.put(ever_.has_value());
  if (ever_) ever_->write(out);
  for (const Epoch& epoch : epochs_) {
    epoch.shadow.write(out);
    epoch.since.write(out);
  }
}

void Observer::read(Reader& in) {
  if (in.get<bool>()) ever_.emplace().read(in);
  for (Epoch& epoch : epochs_) {
    epoch.shadow.read(in);
    epoch.since.read(in);
  }
}

}  // namespace bloomgauge
