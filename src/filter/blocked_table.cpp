#include "filter/blocked_table.h"

#include <bit>

#include "base/cpu.h"
#include "filter/pipeline.h"

namespace bloomgauge {
namespace {

struct Place {
  uint64_t* block;
  uint64_t picks;  // Byte i picks the bit in word i.

  uint64_t bit(uint64_t word) const { return (picks >> (8 * word)) & 63; }
};

class Locator {
 public:
  Locator(std::span<uint64_t> words, uint64_t salt)
      : words_(words.data()), blocks_(words.size() / kBlockWords), offset_(salt * kGoldenRatio) {}

  Place operator()(Hash key) const {
    const uint64_t word = scramble(key.low ^ offset_);
    return {words_ + reduce(word, blocks_) * kBlockWords, scramble(word)};
  }

 private:
  uint64_t* words_;
  uint64_t blocks_;
  uint64_t offset_;
};

constexpr auto kFetch = [](const Place& place) { __builtin_prefetch(place.block); };

uint64_t ones(uint64_t word) { return static_cast<uint64_t>(std::popcount(word)); }

uint64_t passing(const uint64_t* block) {
  uint64_t product = 1;
  for (uint32_t i = 0; i < kBlockWords; ++i) product *= ones(block[i]);
  return product;
}

BLOOMGAUGE_PER_CPU void find_keys(Locator locate, Hashes keys, Marks marks, uint8_t mark) {
  pipeline(keys, marks, locate, kFetch, [marks, mark](size_t index, Place place) {
    uint64_t present = 1;
    for (uint64_t i = 0; i < kBlockWords; ++i) present &= place.block[i] >> place.bit(i);
    marks[index] = static_cast<uint8_t>(present * mark);
    return true;
  });
}

BLOOMGAUGE_PER_CPU Inserted insert_keys(Locator locate, Hashes keys, Marks marks,
                                        std::span<Receipt> receipts, uint64_t most_new,
                                        Uint128 most_passing, BlockedTable::Totals& table_totals) {
  BlockedTable::Totals totals = table_totals;
  size_t new_keys = 0;
  const size_t done = pipeline(keys, marks, locate, kFetch, [&](size_t index, Place place) {
    std::array<uint64_t, kBlockWords> next;
    Receipt changed_words = 0;
    for (uint64_t i = 0; i < kBlockWords; ++i) {
      next[i] = place.block[i] | uint64_t{1} << place.bit(i);
      changed_words |= static_cast<uint64_t>(next[i] != place.block[i]) << i;
    }
    const Uint128 now_passing = totals.passing + (passing(next.data()) - passing(place.block));
    const bool is_new = changed_words != 0;
    if ((new_keys == most_new || now_passing > most_passing) && is_new) return false;
    std::copy(next.begin(), next.end(), place.block);
    totals = {now_passing, totals.bits_set + ones(changed_words)};
    new_keys += is_new ? 1 : 0;
    marks[index] = is_new ? 0 : 1;
    receipts[index] = changed_words;
    return true;
  });
  table_totals = totals;
  return {done, new_keys};
}

BLOOMGAUGE_PER_CPU BlockedTable::Totals count_totals(std::span<const uint64_t> words) {
  BlockedTable::Totals totals;
  for (size_t at = 0; at < words.size(); at += kBlockWords) {
    totals.passing += passing(&words[at]);
    for (uint32_t i = 0; i < kBlockWords; ++i) totals.bits_set += ones(words[at + i]);
  }
  return totals;
}

}  // namespace

void BlockedTable::find(Hashes keys, Marks marks, uint8_t mark) const {
  find_keys({words(), shape().salt}, keys, marks, mark);
}

Inserted BlockedTable::insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) {
  const auto most_passing = static_cast<Uint128>(std::max(0.0, limit.fp_rate) * choices());
  return insert_keys({words(), shape().salt}, keys, marks, receipts, limit.new_keys, most_passing,
                     totals_);
}

void BlockedTable::undo(Hash key, Receipt receipt) {
  const Place place = Locator(words(), shape().salt)(key);
  totals_.passing -= passing(place.block);
  for (uint32_t i = 0; i < kBlockWords; ++i) place.block[i] ^= (receipt >> i & 1) << place.bit(i);
  totals_.passing += passing(place.block);
  totals_.bits_set -= ones(receipt);
}

double BlockedTable::choices() const {
  return static_cast<double>(shape().cells) / kBlockBits * 0x1p48;
}

double BlockedTable::fp_rate() const { return static_cast<double>(totals_.passing) / choices(); }

double BlockedTable::fill() const {
  return static_cast<double>(totals_.bits_set) / static_cast<double>(shape().cells);
}

void BlockedTable::recount() { totals_ = count_totals(words()); }

}  // namespace bloomgauge
