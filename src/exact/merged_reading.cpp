#include "exact/merged_reading.h"

#include <algorithm>
#include <array>

namespace bloomgauge::exact {
namespace {

class Both final : public Reading {
 public:
  Both(std::unique_ptr<Reading> older, std::unique_ptr<Reading> newer)
      : older_(std::move(older)), newer_(std::move(newer)) {}

  Entries next() override {
    if (old_.empty()) old_ = older_->next();
    if (new_.empty()) new_ = newer_->next();
    if (old_.empty()) return std::exchange(new_, {});
    if (new_.empty()) return std::exchange(old_, {});
    const Entry* old = old_.data();
    const Entry* young = new_.data();
    const Entry* const old_end = old + old_.size();
    const Entry* const young_end = young + new_.size();
    size_t count = 0;
    // Which side is next is a coin toss, so nothing here branches on it.
    while (old != old_end && young != young_end && count < entries_.size()) {
      const bool takes_young = rank_of(*young) <= rank_of(*old);
      const bool passes_old = rank_of(*old) <= rank_of(*young);
      const std::array sides{old, young};
      entries_[count++] = *sides[static_cast<size_t>(takes_young)];
      young += static_cast<size_t>(takes_young);
      old += static_cast<size_t>(passes_old);
    }
    old_ = {old, old_end};
    new_ = {young, young_end};
    return std::span(entries_).first(count);
  }

 private:
  std::unique_ptr<Reading> older_;
  std::unique_ptr<Reading> newer_;
  Entries old_;
  Entries new_;
  std::array<Entry, 512> entries_;
};

/// Gathers entries into large steps, which a guard takes faster.
class Gathered final : public Reading {
 public:
  Gathered(std::unique_ptr<Reading> source, bool drops_removed)
      : source_(std::move(source)), drops_removed_(drops_removed) {}

  Entries next() override {
    entries_.clear();
    for (Entries more; entries_.size() < 2048 && !(more = source_->next()).empty();) {
      entries_.insert(entries_.end(), more.begin(), more.end());
      if (!drops_removed_) continue;
      const auto added = entries_.end() - static_cast<ptrdiff_t>(more.size());
      entries_.erase(std::remove_if(added, entries_.end(), is_removed), entries_.end());
    }
    return entries_;
  }

 private:
  std::unique_ptr<Reading> source_;
  bool drops_removed_;
  std::vector<Entry> entries_;
};

std::unique_ptr<Reading> pair_up(std::span<std::unique_ptr<Reading>> readings) {
  if (readings.size() == 1) return std::move(readings.front());
  const size_t half = readings.size() / 2;
  return std::make_unique<Both>(pair_up(readings.first(half)), pair_up(readings.subspan(half)));
}

}  // namespace

std::unique_ptr<Reading> merge(std::vector<std::unique_ptr<Reading>> readings, bool drops_removed) {
  return std::make_unique<Gathered>(pair_up(readings), drops_removed);
}

}  // namespace bloomgauge::exact
