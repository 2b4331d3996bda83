#include "filter/chain.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "table/word_table.h"

namespace bloomgauge {

namespace {

void note_stretch(std::vector<Chain::Addition::Stretch>& stretches, size_t end, double fp_rate) {
  constexpr size_t kShortest = 16;
  if (stretches.empty()) return stretches.push_back({end, fp_rate});
  Chain::Addition::Stretch& last = stretches.back();
  const size_t start = stretches.size() > 1 ? stretches[stretches.size() - 2].end : 0;
  if (end == last.end) return;
  if (std::abs(fp_rate - last.fp_rate) > fp_rate / 50 && last.end - start >= kShortest)
    return stretches.push_back({end, fp_rate});
  last.fp_rate += (fp_rate - last.fp_rate) * static_cast<double>(end - last.end) /
                  static_cast<double>(end - start);
  last.end = end;
}

/// A new table with the bits of both, which are Bloom tables of one shape.
std::shared_ptr<Table> union_of(const Table& left, const Table& right) {
  std::shared_ptr<Table> united = Table::make(left.shape());
  for (const Table* part : {&left, &right})
    dynamic_cast<WordTable&>(*united).unite(dynamic_cast<const WordTable&>(*part));
  return united;
}

/// The keys in the union of two generations, estimated from the share of its bits that are set.
uint64_t keys_in_union(const Generation& left, const Generation& right, double fill) {
  const double keys = -std::log1p(-fill) * static_cast<double>(left.shape.cells) / left.shape.k;
  return static_cast<uint64_t>(std::clamp(std::round(keys),
                                          static_cast<double>(std::max(left.keys, right.keys)),
                                          static_cast<double>(left.keys + right.keys)));
}

}  // namespace

struct Chain::Progress {
  std::vector<uint8_t> seen;
  BatchVector<Receipt> receipts;
  /// The low half of each home's id, since places shift when the list changes.
  BatchVector<uint32_t> home_ids;
  size_t done = 0;
};

Table* Chain::find_table(uint64_t id) const {
  for (size_t place = 0; place < generations_.size(); ++place) {
    if (generations_[place].id == id) return tables_[place].get();
  }
  return nullptr;
}

exact::SpillingTable* Chain::exact_table(size_t place) const {
  const bool is_exact = generations_[place].shape.layout == Layout::Exact;
  return is_exact ? static_cast<exact::SpillingTable*>(tables_[place].get()) : nullptr;
}

std::shared_ptr<Table> Chain::make_table(const Shape& shape, Pages spare) const {
  if (shape.layout != Layout::Exact) return Table::make(shape, std::move(spare));
  return std::make_shared<exact::SpillingTable>(shape, std::string(filter_), *spill_);
}

std::function<void()> Chain::obstacle(Hashes keys, bool adds) const {
  std::vector<std::function<void()>> waits;
  for (size_t place = 0; place < tables_.size() && exact_table(place) != nullptr; ++place) {
    if (auto wait = exact_table(place)->obstacle(keys, adds)) waits.push_back(std::move(wait));
  }
  if (waits.empty()) return {};
  return [waits = std::move(waits)] {
    for (const auto& wait : waits) wait();
  };
}

uint64_t Chain::bytes() const {
  uint64_t total = 0;
  for (const auto& table : tables_) total += table->bytes();
  return total;
}

Halves Chain::halves_read() const {
  Halves halves = Halves::Low;
  for (const Generation& generation : generations_)
    halves = std::max(halves, generation.shape.halves_read());
  return halves;
}

uint64_t Chain::growth_for(const Generations& next) const {
  uint64_t total = 0;
  for (const Generation& generation : next) {
    const Table* table = find_table(generation.id);
    total += table != nullptr ? table->bytes() : generation.shape.bytes();
  }
  return total - std::min(total, bytes());
}

Chain Chain::relisted(Generations next, Pages spare) const {
  expect_stored(!is_sharded(next.back()), "no table that takes keys");
  Chain chain(filter_, *spill_);
  size_t place = 0;
  for (const Generation& generation : next) {
    while (place < generations_.size() && generations_[place].id < generation.id) ++place;
    const bool known = place < generations_.size() && generations_[place].id == generation.id;
    chain.tables_.push_back(known ? tables_[place]
                                  : make_table(generation.shape, std::exchange(spare, {})));
    expect_stored(chain.tables_.back()->shape() == generation.shape, "a table that changes shape");
  }
  chain.generations_ = std::move(next);
  return chain;
}

Chain Chain::merged_with(const Chain& other, double target) const {
  Chain merged = Chain(filter_, *spill_).relisted(other.generations_);
  for (size_t place = 0; place < other.tables_.size(); ++place)
    dynamic_cast<WordTable&>(merged.table(place))
        .unite(dynamic_cast<WordTable&>(other.table(place)));
  for (size_t place = 0; place < generations_.size(); ++place) {
    if (generations_[place].keys != 0) merged.take_in(generations_[place], tables_[place], target);
  }
  for (size_t place = 0; place < merged.generations_.size(); ++place) {
    Generation& generation = merged.generations_[place];
    generation.id = place;
    generation.epoch = 0;
    generation.closes_at = kNever;
    generation.follows = other.generations_.front().follows;
    generation.retired = false;
    generation.broken_target = broken_target(other.generations_).value_or(0);
  }
  return merged;
}

/// Adds one table's keys to a merge. The table that takes new keys stays the last.
void Chain::take_in(const Generation& incoming, const std::shared_ptr<Table>& table,
                    double target) {
  constexpr double kMostOfTarget = 0.96;
  const auto put = [&](size_t place, std::shared_ptr<Table> cells, uint64_t keys) {
    tables_[place] = std::move(cells);
    generations_[place].keys = keys;
    refresh(place);
  };
  std::optional<size_t> partner;
  bool placed = false;
  for (size_t place = generations_.size(); place-- > 0;) {
    const Generation& own = generations_[place];
    if (own.shape != incoming.shape) continue;
    const std::shared_ptr<Table> united = union_of(*tables_[place], *table);
    if (united->fill() == tables_[place]->fill()) return;
    if (united->fill() != table->fill()) {
      const double total = fp_sum(generations_) - own.fp_rate + united->fp_rate();
      if (!partner && united->fp_rate() <= own.fp_limit && total <= target * kMostOfTarget)
        partner = place;
    } else if (!std::exchange(placed, true)) {
      put(place, table, std::max(own.keys, incoming.keys));
    } else {
      generations_.erase(generations_.begin() + static_cast<ptrdiff_t>(place));
      tables_.erase(tables_.begin() + static_cast<ptrdiff_t>(place));
    }
  }
  if (placed) return;
  if (partner) {
    const std::shared_ptr<Table> united = union_of(*tables_[*partner], *table);
    return put(*partner, united, keys_in_union(generations_[*partner], incoming, united->fill()));
  }
  generations_.insert(generations_.begin(), incoming);
  tables_.insert(tables_.begin(), table);
}

void Chain::refresh(size_t place) {
  Generation& generation = generations_[place];
  generation.fp_rate = tables_[place]->fp_rate();
  generation.keys = tables_[place]->count().value_or(generation.keys);
}

void Chain::refresh() {
  for (size_t place = 0; place < generations_.size(); ++place) refresh(place);
}

std::vector<uint8_t> Chain::check(Hashes keys) const {
  std::vector<uint8_t> seen(keys.size());
  for (size_t place = tables_.size(); place-- > 0;) tables_[place]->find(keys, seen, 1);
  return seen;
}

/// Adds the next few keys. Returns false if it stopped at one that does not fit.
bool Chain::add_some(Hashes keys, const Limit& limit, Progress& progress) {
  // The work on keys past the stop is thrown away, so a nearly full table gets short steps.
  constexpr size_t kStep = exact::Run::kStep;
  constexpr size_t kShortestStep = 16;
  constexpr uint8_t kFirstMark = 2;  // The newest table marks with 1.
  const size_t at = progress.done;
  const uint64_t room = exact_table(0) != nullptr
                            ? limit.new_keys
                            : std::min(limit.new_keys, generations_.back().capacity / 8);
  keys = keys.subspan(
      at, std::min<uint64_t>(keys.size() - at, std::clamp<uint64_t>(room, kShortestStep, kStep)));
  const Marks marks = std::span(progress.seen).subspan(at, keys.size());
  const auto receipts = std::span(progress.receipts).subspan(at);
  const size_t newest = tables_.size() - 1;
  size_t epoch_start = newest;
  while (epoch_start > 0 && generations_[epoch_start - 1].epoch == generations_[newest].epoch) {
    --epoch_start;
  }

  // A key goes to the oldest table of the epoch that reads it as present. Only the newest table
  // gains new matches, so that stays the key's oldest match, and a remove always finds the table
  // that really holds it.
  for (size_t place = epoch_start; place < newest; ++place) {
    tables_[place]->find(keys, marks, static_cast<uint8_t>(kFirstMark + place));
  }
  const Inserted inserted = tables_[newest]->insert(keys, marks, receipts, limit);
  generations_[newest].keys += inserted.new_keys;
  refresh(newest);
  std::fill_n(&progress.home_ids[at], inserted.keys,
              static_cast<uint32_t>(generations_[newest].id));
  const bool counts_repeats = is_multiset(generations_[newest].shape.kind());
  for (size_t i = 0; epoch_start != newest && i < inserted.keys; ++i) {
    if (marks[i] < kFirstMark) continue;
    const size_t place = marks[i] - kFirstMark;
    progress.home_ids[at + i] = static_cast<uint32_t>(generations_[place].id);
    marks[i] = counts_repeats ? 0 : 1;
    if (counts_repeats) {
      tables_[place]->insert(keys.subspan(i, 1), marks.subspan(i, 1), receipts.subspan(i, 1), {});
    }
  }
  if (counts_repeats && epoch_start != newest) refresh();
  std::fill(marks.begin() + static_cast<ptrdiff_t>(inserted.keys), marks.end(), 0);
  progress.done += inserted.keys;  // First, because a read of the disk may throw.
  for (size_t place = epoch_start; place-- > 0;) {
    tables_[place]->find(keys.first(inserted.keys), marks, 1);
  }
  return inserted.keys == keys.size();
}

Chain::Addition Chain::add(Hashes keys, const Policy& policy, const MakeRoom& make_room,
                           const std::function<void(const Addition&)>& commit) {
  Progress progress{std::vector<uint8_t>(keys.size()), BatchVector<Receipt>(keys.size(), 0),
                    BatchVector<uint32_t>(keys.size())};
  const uint64_t newest_keys = generations_.back().keys;
  std::optional<Chain> original;
  const auto place_of = [this](uint32_t id) {
    for (size_t place = generations_.size(); place-- > 0;) {
      if (static_cast<uint32_t>(generations_[place].id) == id) return static_cast<uint8_t>(place);
    }
    return kNoHome;
  };
  Addition addition;
  try {
    while (progress.done < keys.size()) {
      const double fp_before = combined_fp_rate(generations_);
      const bool has_room = add_some(keys, policy.room(generations_), progress);
      note_stretch(addition.stretches, progress.done,
                   (fp_before + combined_fp_rate(generations_)) / 2);
      if (has_room) continue;
      Chain next = make_room(*this);
      if (next.generations_.front().id != generations_.front().id)
        addition.last_drop = progress.done;
      if (!original) original = *this;
      *this = std::move(next);
    }
    addition.relisted = original.has_value();
    addition.seen = std::move(progress.seen);
    addition.homes.assign(keys.size(), 0);
    if (generations_.size() > 1 || addition.relisted) {
      std::transform(progress.home_ids.begin(), progress.home_ids.end(), addition.homes.begin(),
                     place_of);
    }
    commit(addition);
    return addition;
  } catch (...) {
    if (original) *this = std::move(*original);
    for (size_t i = progress.done; i-- > 0;) {
      const uint8_t place = place_of(progress.home_ids[i]);
      if (place != kNoHome) tables_[place]->undo(keys[i], progress.receipts[i]);
    }
    generations_.back().keys = newest_keys;
    refresh();
    throw;
  }
}

Homes Chain::remove(Hashes keys, const std::function<void(const Homes&)>& commit) {
  constexpr size_t kStep = 256;
  Homes homes(keys.size(), kNoHome);
  try {
    for (size_t start = 0; start < keys.size(); start += kStep) {
      // The check brings the cells into the cache. Its answers may be outdated by earlier removes.
      const std::vector<uint8_t> seen =
          check(keys.subspan(start, std::min(kStep, keys.size() - start)));
      for (size_t i = start; i < start + seen.size(); ++i) {
        for (size_t place = 0; seen[i - start] != 0 && place < tables_.size(); ++place) {
          if (!tables_[place]->may_contain(keys[i])) continue;
          tables_[place]->remove(keys[i]);
          homes[i] = static_cast<uint8_t>(place);
          break;
        }
      }
    }
    commit(homes);
  } catch (...) {
    for (size_t i = 0; i < keys.size(); ++i) {
      if (homes[i] != kNoHome) tables_[homes[i]]->insert_all(keys.subspan(i, 1));
    }
    throw;
  }
  refresh();
  return homes;
}

void Chain::replay_add(Hashes keys, const Homes& homes, uint64_t newest_keys) {
  std::vector<std::vector<Hash>> by_home(tables_.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    if (homes[i] != kNoHome) by_home[homes[i]].push_back(keys[i]);
  }
  for (size_t place = 0; place < tables_.size(); ++place)
    tables_[place]->insert_all(by_home[place]);
  generations_.back().keys = newest_keys;
}

void Chain::replay_remove(Hashes keys, const Homes& homes) {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (homes[i] != kNoHome) tables_[homes[i]]->remove(keys[i]);
  }
}

std::vector<Chain::Copy> Chain::find_older_copies(Hashes keys, const Homes& homes,
                                                  std::span<const uint8_t> seen) const {
  constexpr uint8_t kHeld = 1;
  constexpr uint8_t kNowhere = 2;
  std::vector<Copy> copies;
  if (exact_table(0) == nullptr) return copies;
  std::vector<uint8_t> marks;
  for (size_t place = 0; generations_[place].epoch != generations_.back().epoch; ++place) {
    if (marks.empty()) {
      marks.resize(keys.size());
      std::ranges::transform(seen, marks.begin(),
                             [](uint8_t was) { return was != 0 ? 0 : kNowhere; });
    }
    tables_[place]->find(keys, marks, kHeld);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (marks[i] != kHeld) continue;
      if (homes[i] != kNoHome && homes[i] > place) copies.push_back({place, keys[i]});
      marks[i] = 0;  // A batch that filled an epoch may have left a copy in the next as well.
    }
  }
  return copies;
}

void Chain::drop(const std::vector<Copy>& copies) {
  for (const Copy& copy : copies) tables_[copy.place]->remove(copy.key);
  if (!copies.empty()) refresh();
}

uint64_t Chain::growth_to_add(uint64_t keys) const {
  const exact::SpillingTable* const newest = exact_table(tables_.size() - 1);
  return newest != nullptr ? newest->growth_for(keys) : 0;
}

/// A table that has not spilled removes keys in place.
uint64_t Chain::growth_to_remove(uint64_t keys) const {
  uint64_t most = 0;
  for (size_t place = 0; place < tables_.size() && exact_table(place) != nullptr; ++place) {
    if (exact_table(place)->has_runs()) most = std::max(most, exact_table(place)->growth_for(keys));
  }
  return most;
}

}  // namespace bloomgauge
