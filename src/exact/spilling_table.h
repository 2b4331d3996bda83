#pragma once

#include <functional>

#include "exact/attachment.h"
#include "exact/stack.h"

namespace bloomgauge::exact {

/// The guards of some tables together, and what lies behind them.
struct Guards {
  uint64_t bits = 0;
  double bits_set = 0;
  /// The chance that an absent key gets past any of them.
  double fp_rate = 0;
  uint64_t disk_bytes = 0;
  std::string damage;
  std::string failure;
};

/// The table of an exact filter: a set of hashes that has no fixed size. Recent keys are in memory.
/// When their table is full it goes on the Stack, which writes it to disk as a run.
///
/// Unlike other tables it reads the disk, so any call may throw a DiskFailure, having changed
/// nothing.
class SpillingTable final : public Table {
 public:
  SpillingTable(const Shape& shape, const std::string& filter, Spill& spill);
  ~SpillingTable() override;

  void find(Hashes keys, Marks marks, uint8_t mark) const override;
  Inserted insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) override;
  void undo(Hash key, Receipt receipt) override;
  void remove(Hash key) override;
  double fp_rate() const override { return 0; }
  double fill() const override { return count_ != 0 ? 1 : 0; }
  std::optional<uint64_t> count() const override { return count_; }
  uint64_t bytes() const override { return recent_->bytes() + stack_->memory_bytes(); }
  uint64_t save(uint64_t cursor, Writer& out) const override;
  void load(Reader& piece) override;
  void recount() override {}

  /// What to wait for, with no lock held, so that work on these keys will not wait for the disk.
  /// Empty if nothing. For an add it throws if the disk cannot take more.
  std::function<void()> obstacle(Hashes keys, bool adds) const;
  /// The memory to reserve before that many keys are added or removed. It must come first, because
  /// taking a change back gives no memory back.
  uint64_t growth_for(uint64_t keys) const;
  /// How many lookups of absent keys got past a guard since the last call.
  uint64_t take_wasted_reads() const { return wasted_reads_ == 0 ? 0 : wasted_reads_.exchange(0); }
  void describe(Guards& guards) const;
  /// Call it each second. It retries failed work, and frees the memory of a table that is idle.
  void upkeep();

  /// The keys of a piece that `save` wrote.
  static std::vector<Hash> keys_in(Reader& piece);

  bool has_runs() const { return !stack_->layers()->empty(); }
  /// Puts every key on the stack, and writes a list of its runs for `load_runs`.
  void save_runs(Writer& out, Attachments& attachments);
  void load_runs(Reader& in);

 private:
  struct Step;

  const Pages& pages() const override;
  void find_in_stack(Step& step) const;
  void count_wasted_reads(const Step& step, size_t keys) const;
  uint64_t largest_table() const;
  void make_room(uint64_t entries);
  std::shared_ptr<OrderedTable> try_make_table(uint64_t most_entries, bool is_needed) const;
  void push_recent(uint64_t next_entries);

  const std::string filter_;
  Spill& spill_;
  Coding coding_{random_word()};
  std::shared_ptr<Stack> stack_;
  std::shared_ptr<OrderedTable> recent_;
  /// Keeps `save_runs`, which is no write and so is never paused, from replacing `recent_` while a
  /// merge reads it with `save`.
  mutable Mutex saving_;
  uint64_t count_ = 0;
  mutable std::atomic<uint64_t> wasted_reads_{0};
  int seconds_unwritten_ = 0;
  int seconds_unpushed_ = 0;
  mutable std::atomic<int> seconds_unread_{0};
};

}  // namespace bloomgauge::exact
