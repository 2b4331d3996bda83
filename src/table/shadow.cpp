#include "table/shadow.h"

#include <algorithm>

#include "base/units.h"

namespace bloomgauge {

uint64_t Shadow::allowance(uint64_t table_bytes, bool gives_count) {
  return std::clamp(table_bytes / 20, (gives_count ? 512 : 16) * kKiB, 4 * kMiB);
}

void Shadow::add_word(uint64_t word, uint32_t adds, uint64_t allowance) {
  if (Slot* slot = slots_.find(word)) {
    slot->adds = std::max<uint32_t>(slot->adds, slot->adds + adds);  // Never wraps to zero.
    return;
  }
  const uint64_t most = FlatTable<Slot>::count_within(allowance);
  while (slots_.size() >= most && word <= highest_) narrow_to(highest_ / 4 * 3);
  if (word > highest_) return;
  if (slots_.full()) slots_.reserve(std::min<uint64_t>(most, slots_.size() * 2 + 3));
  slots_.insert({word, adds});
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
