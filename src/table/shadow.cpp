#include "table/shadow.h"

#include <algorithm>

#include "base/units.h"

namespace bloomgauge {
namespace {

/// A shadow up to this size stays in the processor's cache.
constexpr uint64_t kCachedBytes = 128 * kKiB;

}  // namespace

uint64_t Shadow::allowance(uint64_t table_bytes, bool gives_count) {
  return std::clamp(table_bytes / 20, (gives_count ? 512 : 16) * kKiB, 4 * kMiB);
}

/// Lists them without a branch, and starts loading their slots.
size_t Shadow::list_covered(Hashes keys, size_t start, uint32_t* indices) const {
  size_t count = 0;
#pragma GCC unroll 4
  for (size_t i = start, end = std::min(keys.size(), start + kStep); i < end; ++i) {
    indices[count] = static_cast<uint32_t>(i);
    count += covers(keys[i]) ? 1 : 0;
  }
  for (size_t j = 0; j < count && bytes() > kCachedBytes; ++j)
    slots_.prefetch(word(keys[indices[j]]));
  return count;
}

[[gnu::flatten]] std::span<uint32_t> Shadow::without_held(Hashes keys,
                                                          std::span<uint32_t> indices) const {
  size_t count = 0;
  for (const uint32_t i : indices) {
    if (!holds(keys[i])) indices[count++] = i;
  }
  return indices.first(count);
}

void Shadow::add_word(uint64_t word, uint32_t adds, uint64_t allowance) {
  if (word > highest_) return;
  const uint64_t most = FlatTable<Slot>::count_within(allowance);
  while ((slots_.size() >= most || slots_.full()) && slots_.find(word) == nullptr) {
    if (slots_.size() < most) {
      slots_.reserve(std::min<uint64_t>(most, slots_.size() * 2 + 3));
    } else {
      // Narrowing a large one takes long, so it goes in halves while its sample is still ample.
      const bool is_ample = bytes() > kCachedBytes && highest_ > UINT64_MAX / 64;
      narrow_to(highest_ / 4 * (is_ample ? 2 : 3));
      if (word > highest_) return;
    }
  }
  Slot& slot = slots_.find_or_insert(word);
  slot.adds = std::max<uint32_t>(slot.adds, slot.adds + adds);  // Never wraps to zero.
}

void Shadow::narrow_to(uint64_t highest) {
  highest_ = highest;
  slots_.keep_if([highest](const Slot& slot) { return slot.key <= highest; });
}

void Shadow::remove(Hash key, bool all) {
  Slot* slot = covers(key) ? slots_.find(word(key)) : nullptr;
  if (slot != nullptr && (all || --slot->adds == 0)) slots_.erase(slot);
}

void Shadow::merge(const Shadow& other, uint64_t allowance) {
  narrow_to(std::min(highest_, other.highest_));
  // In strides: taken in table order, the slots would pile up at one end of this table.
  const std::span<const Slot> slots = other.slots_.slots();
  constexpr size_t kStride = 251;
  for (size_t start = 0; start < kStride; ++start) {
    for (size_t i = start; i < slots.size(); i += kStride) {
      if (slots[i].key != 0) add_word(slots[i].key, slots[i].adds, allowance);
    }
  }
}

double Shadow::estimate() const {
  return static_cast<double>(slots_.size()) * 0x1p64 / (static_cast<double>(highest_) + 1);
}

void Shadow::write(Writer& out) const {
  out.put(highest_, static_cast<uint32_t>(slots_.size()));
  char* at = out.extend(slots_.size() * sizeof(Slot));
  slots_.for_each([&](const Slot& slot) { store(std::exchange(at, at + sizeof slot), slot); });
}

void Shadow::read(Reader& in) {
  in.into(highest_);
  const uint32_t count = in.get_count(sizeof(Slot));
  slots_ = {};
  if (count != 0) slots_.reserve(count);
  for (uint32_t i = 0; i < count; ++i) {
    const Slot slot{in.get<uint64_t>(), in.get<uint32_t>()};
    expect_stored(slot.key != 0 && slot.adds != 0 && slots_.find(slot.key) == nullptr,
                  "an empty or repeated shadow entry");
    slots_.insert(slot);
  }
}

}  // namespace bloomgauge
