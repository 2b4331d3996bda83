#pragma once

#include "table/word_table.h"

namespace bloomgauge {

/// A Bloom filter that costs one cache miss a key: the key picks a block of eight words and sets
/// one bit in each.
///
/// Blocks fill unevenly, so the overall fill does not give the rate. An absent key passes a block
/// with the product of its words' fills, and the table keeps the exact sum of those products.
class BlockedTable final : public WordTable {
 public:
  using WordTable::WordTable;

  void find(Hashes keys, Marks marks, uint8_t mark) const override;
  Inserted insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) override;
  void undo(Hash key, Receipt receipt) override;
  double fp_rate() const override;
  double fill() const override;
  void recount() override;

  struct Totals {
    Uint128 passing = 0;  ///< Of all the (block, eight bits) choices, those that read as present.
    uint64_t bits_set = 0;
  };

 private:
  double choices() const;

  Totals totals_;
};

}  // namespace bloomgauge
