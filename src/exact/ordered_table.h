#pragma once

#include <memory>

#include "base/budget.h"
#include "base/cpu.h"
#include "exact/entry.h"
#include "table/table.h"

namespace bloomgauge::exact {

/// A hash table of entries that keeps them in order, so it can be written out as a run without a
/// sort. An entry lies at the slot that its place picks, or as soon after as the order allows.
class OrderedTable {
 public:
  /// The size of a table that holds this many entries.
  static uint64_t bytes_for(uint64_t entries);

  /// `memory` is its part of the budget that recent entries share.
  OrderedTable(uint64_t most_entries, Reservation memory);

  uint64_t size() const { return size_; }
  uint64_t removed() const { return removed_; }
  uint64_t most_entries() const { return most_entries_; }
  uint64_t bytes() const { return pages_.size(); }

  Entry* home_of(Entry entry) const { return slots() + reduce(place_of(entry), homes_); }
  /// The slot that holds the entry's key, or else the one where it belongs.
  static Entry* seek(Entry* home, Entry entry) {
    // Taking one away turns an empty slot's rank into the highest.
    while (rank_of(*home) - 1 < rank_of(entry) - 1) ++home;
    return home;
  }
  /// Sets or replaces the entry at the slot that `seek` gave. The table must not be full.
  void put(Entry* slot, Entry entry) {
    removed_ += entry.high & kRemoved;
    if (rank_of(*slot) == rank_of(entry)) {
      removed_ -= std::exchange(*slot, entry).high & kRemoved;
      return;
    }
    ++size_;
    while (!is_empty(entry)) std::swap(entry, *slot++);
  }

  void clear();

  /// Settles each unknown finding whose key it holds.
  void find(Entries entries, Marks findings) const;
  /// Takes the entries of a smaller table, and leaves out the removed ones if asked. It must be
  /// empty.
  void fill_from(const OrderedTable& smaller, bool drops_removed);
  /// The entries whose places are from `first` to `last`. The table must outlive the result.
  std::unique_ptr<Reading> read(uint64_t first, uint64_t last) const;

 private:
  Entry* slots() const { return pages_.data<Entry>(); }

  uint64_t most_entries_;
  uint64_t homes_;
  Reservation memory_;
  Pages pages_;
  uint64_t size_ = 0;
  uint64_t removed_ = 0;
};

}  // namespace bloomgauge::exact
