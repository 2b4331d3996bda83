#pragma once

#include "table/flat_table.h"
#include "table/table.h"

namespace bloomgauge {

/// A set of whole 128-bit hashes. Two keys are confused only if XXH3-128 collides on them.
class ExactTable final : public Table {
 public:
  ExactTable(const Shape& shape, Pages pages) : Table(shape), set_(std::move(pages)) {}

  void find(Hashes keys, Marks marks, uint8_t mark) const override;
  Inserted insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) override;
  void undo(Hash key, Receipt receipt) override;
  void remove(Hash key) override;
  double fp_rate() const override { return 0; }
  double fill() const override;
  std::optional<uint64_t> count() const override { return set_.size(); }
  uint64_t bytes() const override { return set_.bytes(); }
  uint64_t save(uint64_t cursor, Writer& out) const override;
  void load(Reader& piece) override;
  void recount() override {}

 private:
  struct Slot {
    uint64_t key;
    uint64_t high;
  };

  const Pages& pages() const override { return set_.pages(); }
  static Slot slot_for(Hash key) { return {nonzero(key.low), key.high}; }
  Slot* find_slot(Slot wanted) const;

  FlatTable<Slot> set_;
};

}  // namespace bloomgauge
