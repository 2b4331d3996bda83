#include "filter/blocked_table.h"

#include <bit>

#include "base/cpu.h"
#include "filter/pipeline.h"

namespace bloomgauge {
namespace {

/// A block, and a byte for each of its words, as the compiler's portable vectors.
using Words [[gnu::vector_size(kBlockBits / 8), gnu::may_alias]] = uint64_t;
using Bytes [[gnu::vector_size(kBlockWords)]] = uint8_t;

constexpr uint64_t kOneInEachByte = 0x0101010101010101;

struct Place {
  uint64_t* block;
  uint64_t picks;  // Byte i picks the bit in word i.

  Words& words() const { return *reinterpret_cast<Words*>(block); }
  /// 1 in byte i if the bit of word i is not set.
  uint64_t missing() const {
    const Words bits = (picks >> Words{0, 8, 16, 24, 32, 40, 48, 56}) & 63;
    return ~std::bit_cast<uint64_t>(__builtin_convertvector(words() >> bits, Bytes)) &
           kOneInEachByte;
  }
  /// Flips the bits of the words that have 1 in their byte of `which`.
  void flip(uint64_t which) const {
    const Words shifts{0, 8, 16, 24, 32, 40, 48, 56};
    words() ^= ((which >> shifts) & 1) << ((picks >> shifts) & 63);
  }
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

constexpr auto kFetch = [](const Place& place) { prefetch_line(place.block); };

uint64_t ones(uint64_t word) { return static_cast<uint64_t>(std::popcount(word)); }

/// The choices of eight bits that pass a block, once it has the `added` ones too.
uint64_t passing(const uint64_t* block, uint64_t added = 0) {
  uint64_t product = 1;
  for (uint32_t i = 0; i < kBlockWords; ++i) product *= ones(block[i]) + (added >> (8 * i) & 0xff);
  return product;
}

BLOOMGAUGE_PER_CPU void find_keys(Locator locate, Hashes keys, Marks marks, uint8_t mark) {
  pipeline(keys, marks, locate, kFetch, [marks, mark](size_t index, Place place) {
    marks[index] = static_cast<uint8_t>(static_cast<int>(place.missing() == 0) * mark);
    return true;
  });
}

BLOOMGAUGE_PER_CPU Inserted insert_keys(Locator locate, Hashes keys, Marks marks,
                                        std::span<Receipt> receipts, uint64_t most_new,
                                        Uint128 most_passing, BlockedTable::Totals& table_totals) {
  BlockedTable::Totals totals = table_totals;
  size_t new_keys = 0;
  const size_t done = pipeline(keys, marks, locate, kFetch, [&](size_t index, Place place) {
    const uint64_t missing = place.missing();
    const Uint128 now_passing =
        totals.passing + (passing(place.block, missing) - passing(place.block));
    const bool is_new = missing != 0;
    if ((new_keys == most_new || now_passing > most_passing) && is_new) return false;
    place.flip(missing);
    totals = {now_passing, totals.bits_set + ones(missing)};
    new_keys += is_new ? 1 : 0;
    marks[index] = is_new ? 0 : 1;
    receipts[index] = missing;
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
  place.flip(receipt);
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
