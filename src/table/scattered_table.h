#pragma once

#include "table/word_table.h"

namespace bloomgauge {

/// The cell that probe `i` of a key visits. Each probe is scrambled on its own: plain double
/// hashing has too few patterns for a small table to reach a tight rate.
inline uint64_t probe_cell(const Shape& shape, Hash key, uint64_t i) {
  const uint64_t word = (key.low ^ shape.salt * kGoldenRatio) + i * (key.high | 1);
  return reduce(scramble(word) * kGoldenRatio, shape.cells);
}

/// The chance that k independent probes all meet a cell in use.
double scattered_fp_rate(const Shape& shape, uint64_t cells_in_use);
/// Its inverse: the most cells that may be in use within `fp_rate`.
uint64_t most_cells_in_use(const Shape& shape, double fp_rate);

/// The textbook layout: k probes anywhere in the table. With one bit a cell it is a Bloom filter,
/// and with four a counting one. A cell that reaches its top value stays there.
template <uint32_t kCellBits>
class ScatteredTable final : public WordTable {
 public:
  using WordTable::WordTable;

  void find(Hashes keys, Marks marks, uint8_t mark) const override;
  Inserted insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) override;
  void undo(Hash key, Receipt receipt) override;
  void remove(Hash key) override;
  double fp_rate() const override { return scattered_fp_rate(shape(), cells_in_use_); }
  double fill() const override;
  std::optional<uint64_t> count() const override;
  void recount() override;

 private:
  static constexpr uint64_t kTop = (1U << kCellBits) - 1;
  static constexpr uint64_t kCellsPerWord = 64 / kCellBits;

  static uint64_t shift(uint64_t cell) { return cell % kCellsPerWord * kCellBits; }
  uint64_t& word(uint64_t cell) const { return words()[cell / kCellsPerWord]; }
  uint64_t value(uint64_t cell) const { return word(cell) >> shift(cell) & kTop; }
  void decrement(uint64_t cell);

  uint64_t cells_in_use_ = 0;
  uint64_t cell_sum_ = 0;
};

using ClassicTable = ScatteredTable<1>;
using CountingTable = ScatteredTable<4>;
extern template class ScatteredTable<1>;
extern template class ScatteredTable<4>;

}  // namespace bloomgauge
