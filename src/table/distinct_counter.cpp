#include "table/distinct_counter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace bloomgauge {
namespace {

constexpr uint8_t kHighestRank = 63;

/// 2^-rank, written straight into the exponent.
double chance_to_pass(uint8_t rank) { return std::bit_cast<double>((uint64_t{1023} - rank) << 52); }

/// The first hash from `i` on whose rank, one more than its leading zeros, passes its register's.
BLOOMGAUGE_PER_CPU size_t next_raise(Hashes hashes, size_t i, std::span<const uint8_t> registers) {
  const uint64_t index_mask = registers.size() - 1;
#pragma GCC unroll 4
  for (; i < hashes.size(); ++i) {
    const uint64_t word = hashes[i].low;
    if ((word | index_mask) <= ~uint64_t{0} >> registers[word & index_mask]) break;
  }
  return i;
}

}  // namespace

void DistinctCounter::add(Hashes hashes) {
  for (; registers_.empty() && !hashes.empty(); hashes = hashes.subspan(1)) {
    const uint64_t most = FlatTable<Slot>::count_within(most_bytes());
    if (exact_.full())
      exact_.reserve(std::min<uint64_t>(most, exact_.size() * 2 + 2 + hashes.size()));
    const size_t before = exact_.size();
    exact_.find_or_insert(nonzero(hashes.front().low));
    estimate_ += static_cast<double>(exact_.size() - before);
    if (exact_.size() >= most) switch_to_registers();
  }
  raise(hashes);
}

std::vector<Hash> DistinctCounter::exact_hashes() const {
  std::vector<Hash> hashes;
  hashes.reserve(exact_.size());
  exact_.for_each([&](Slot slot) { hashes.push_back({slot.key, 0}); });
  return hashes;
}

void DistinctCounter::switch_to_registers() {
  const double count = estimate_;
  registers_.assign(most_bytes(), 0);
  chances_ = static_cast<double>(most_bytes());
  raise(exact_hashes());
  exact_ = {};
  estimate_ = count;
}

void DistinctCounter::raise(Hashes hashes) {
  const uint64_t index_mask = most_bytes() - 1;
  for (size_t i = 0; (i = next_raise(hashes, i, registers_)) < hashes.size(); ++i) {
    uint8_t& highest = registers_[hashes[i].low & index_mask];
    const auto rank = static_cast<uint8_t>(std::countl_zero(hashes[i].low | index_mask) + 1);
    estimate_ += static_cast<double>(most_bytes()) / chances_;
    chances_ += chance_to_pass(rank) - chance_to_pass(highest);
    highest = rank;
  }
}

void DistinctCounter::sum_chances() {
  chances_ = 0;
  for (const uint8_t rank : registers_) chances_ += chance_to_pass(rank);
}

void DistinctCounter::merge(const DistinctCounter& other) {
  if (other.registers_.empty()) return add(other.exact_hashes());
  if (registers_.empty()) switch_to_registers();
  for (size_t i = 0; i < registers_.size(); ++i) {
    registers_[i] = std::max(registers_[i], other.registers_[i]);
  }
  sum_chances();
  // The union has no history, so the sum restarts from the registers alone: by linear counting
  // while many are empty, where the harmonic mean is biased.
  const auto size = static_cast<double>(registers_.size());
  const auto empty = static_cast<double>(std::count(registers_.begin(), registers_.end(), 0));
  const double union_size = empty > size / 32 ? size * std::log(size / empty)
                                              : size * size / chances_ / (2 * std::numbers::ln2);
  estimate_ = std::max({estimate_, other.estimate_, union_size});
}

uint64_t DistinctCounter::count() const {
  return static_cast<uint64_t>(std::round(std::min(estimate_, 1e19)));
}

double DistinctCounter::error_at(uint32_t precision, double count) {
  const uint64_t bytes = uint64_t{1} << precision;
  const auto exact = static_cast<double>(FlatTable<Slot>::count_within(bytes));
  if (count <= exact) return 0;
  return (1 - exact / count) * std::sqrt(std::numbers::ln2 / static_cast<double>(bytes));
}

void DistinctCounter::write(Writer& out) const {
  out.put(estimate_);
  out.put_text({reinterpret_cast<const char*>(registers_.data()), registers_.size()});
  out.put(static_cast<uint32_t>(exact_.size()));
  exact_.for_each([&](Slot slot) { out.put(slot.key); });
}

void DistinctCounter::read(Reader& in) {
  *this = DistinctCounter(precision_);
  const auto estimate = in.get<double>();
  const std::string_view registers = in.get_text();
  const uint32_t words = in.get_count(8);
  const auto possible = [](char rank) { return static_cast<uint8_t>(rank) <= kHighestRank; };
  expect_stored(std::isfinite(estimate) && estimate >= 0 &&
                    (registers.empty() || (registers.size() == most_bytes() && words == 0)) &&
                    std::all_of(registers.begin(), registers.end(), possible),
                "an impossible count of distinct keys");
  registers_.assign(registers.begin(), registers.end());
  sum_chances();
  for (uint32_t i = 0; i < words; ++i) {
    const Hash hash{in.get<uint64_t>(), 0};
    add({&hash, 1});
  }
  estimate_ = estimate;
}

}  // namespace bloomgauge
