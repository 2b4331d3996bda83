#include "table/blocked_table.h"

#include <bit>

#include "base/cpu.h"
#include "table/pipeline.h"

namespace bloomgauge {
namespace {

/// Half a block, as the compiler's portable vector. A whole one compiles poorly without AVX-512.
using Words [[gnu::vector_size(kBlockBits / 16), gnu::may_alias]] = uint64_t;
/// For each half, where its words' bytes lie in a word of bytes.
constexpr Words kFirstBytes{0, 8, 16, 24};
constexpr Words kLastBytes{32, 40, 48, 56};

struct Place {
  uint64_t* block;
  uint64_t picks;  // Byte i picks the bit in word i.

  Words& first() const { return *reinterpret_cast<Words*>(block); }
  Words& last() const { return *reinterpret_cast<Words*>(block + kBlockWords / 2); }

  /// 1 in byte i if the bit of word i is not set, with `kSpread`. Without, just 1 if any is not.
  template <bool kSpread = true>
  uint64_t missing() const {
    const Words low = ~(first() >> ((picks >> kFirstBytes) & 63));
    const Words high = ~(last() >> ((picks >> kLastBytes) & 63));
    Words all = kSpread ? (low & 1) << kFirstBytes | (high & 1) << kLastBytes : (low | high) & 1;
    all |= __builtin_shufflevector(all, all, 2, 3, 0, 1);
    all |= __builtin_shufflevector(all, all, 1, 0, 3, 2);
    return all[0];
  }
  void set() const {
    first() |= 1 << ((picks >> kFirstBytes) & 63);
    last() |= 1 << ((picks >> kLastBytes) & 63);
  }
  /// Flips the bits of the words that have 1 in their byte of `which`.
  void flip(uint64_t which) const {
    first() ^= ((which >> kFirstBytes) & 1) << ((picks >> kFirstBytes) & 63);
    last() ^= ((which >> kLastBytes) & 1) << ((picks >> kLastBytes) & 63);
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

struct SortedLocator {
  std::span<uint64_t> words;

  Place operator()(Hash key) const {
    return {&words[reduce(key.low, words.size() / kBlockWords) * kBlockWords],
            key.low ^ (key.high & ~uint64_t{1}) * kGoldenRatio};
  }
};

constexpr auto kFetch = [](const Place& place) { prefetch_line(place.block); };

uint64_t ones(uint64_t word) { return static_cast<uint64_t>(std::popcount(word)); }

constexpr size_t kRun = 1024;
/// For each key of a run, a byte for each word of its block.
using WordBytes = std::array<uint64_t, kRun>;

void count_bits(const uint64_t* block, uint64_t& counts) {
  for (uint32_t i = 0; i < kBlockWords; ++i)
    reinterpret_cast<uint8_t*>(&counts)[i] = static_cast<uint8_t>(ones(block[i]));
}

/// The choices of eight bits that pass a block, from the count of bits in each of its words.
uint64_t passing(uint64_t counts) {
  const auto of_half = [](uint32_t half) {
    return (half & 0xff) * (half >> 8 & 0xff) * (half >> 16 & 0xff) * (half >> 24);
  };
  return uint64_t{of_half(static_cast<uint32_t>(counts))} *
         of_half(static_cast<uint32_t>(counts >> 32));
}

uint64_t passing(const uint64_t* block) {
  uint64_t counts = 0;
  count_bits(block, counts);
  return passing(counts);
}

template <class Locate>
void mark_found(Locate locate, Hashes keys, Marks marks, uint8_t mark) {
  pipeline(keys, marks, locate, kFetch, [marks, mark](size_t index, Place place) {
    marks[index] = static_cast<uint8_t>((place.missing<false>() - 1) & mark);
    return true;
  });
}

BLOOMGAUGE_PER_CPU void find_keys(Locator locate, Hashes keys, Marks marks, uint8_t mark) {
  mark_found(locate, keys, marks, mark);
}

BLOOMGAUGE_PER_CPU void find_sorted(SortedLocator locate, Hashes keys, Marks marks, uint8_t mark) {
  mark_found(locate, keys, marks, mark);
}

BLOOMGAUGE_PER_CPU void add_sorted(SortedLocator locate, Hashes keys) {
  for (const Hash key : keys) locate(key).set();
}

/// Adds up to kRun keys whatever that does to the rate, and returns how many were new. The sums
/// have a loop of their own, where they are vectorised.
BLOOMGAUGE_PER_CPU size_t insert_run(Locator locate, Hashes keys, Marks marks, Receipt* receipts,
                                     WordBytes& added, BlockedTable::Totals& totals) {
  WordBytes counts;
  std::fill_n(counts.begin(), keys.size(), 0);
  std::fill_n(added.begin(), keys.size(), 0);
  uint64_t bits_set = 0;
  pipeline(keys, marks, locate, kFetch, [&, marks, receipts](size_t index, Place place) {
    const uint64_t missing = place.missing();
    count_bits(place.block, counts[index]);
    place.set();
    bits_set += ones(missing);
    receipts[index] = added[index] = missing;
    marks[index] = missing == 0 ? 1 : 0;
    return true;
  });
  uint64_t more_passing = 0;
  size_t new_keys = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    more_passing += passing(counts[i] + added[i]) - passing(counts[i]);
    new_keys += added[i] != 0 ? 1 : 0;
  }
  totals = {totals.passing + more_passing, totals.bits_set + bits_set};
  return new_keys;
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
  Inserted inserted;
  WordBytes added;
  while (inserted.keys < keys.size()) {
    const size_t start = inserted.keys;
    const Hashes run = keys.subspan(start, std::min(kRun, keys.size() - start));
    inserted.new_keys += insert_run({words(), shape().salt}, run, marks.subspan(start),
                                    &receipts[start], added, totals_);
    // Runs seldom pass the limit, so the keys that did are taken back afterwards.
    size_t kept = run.size();
    while (inserted.new_keys > limit.new_keys ||
           (inserted.new_keys != 0 && totals_.passing > most_passing)) {
      if (added[--kept] == 0) continue;
      undo(run[kept], added[kept]);
      --inserted.new_keys;
    }
    inserted.keys += kept;
    if (kept != run.size()) break;
  }
  return inserted;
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

SortedBloom::SortedBloom(uint64_t bits)
    : BlockedTable({Layout::Blocked, bits, kBlockWords}, Pages::huge(bits / 8)) {}

void SortedBloom::add(Hashes keys) { add_sorted({words()}, keys); }

void SortedBloom::find(Hashes keys, Marks marks, uint8_t mark) const {
  find_sorted({words()}, keys, marks, mark);
}

}  // namespace bloomgauge
