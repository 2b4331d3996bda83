#include "table/exact_table.h"

#include "table/pipeline.h"

namespace bloomgauge {

inline ExactTable::Slot* ExactTable::find_slot(Slot wanted) const {
  return set_.find(wanted.key, [wanted](const Slot& slot) { return slot.high == wanted.high; });
}

void ExactTable::find(Hashes keys, Marks marks, uint8_t mark) const {
  pipeline<16>(
      keys, marks, slot_for, [this](Slot slot) { set_.prefetch(slot.key); },
      [&](size_t index, Slot slot) {
        marks[index] = find_slot(slot) != nullptr ? mark : 0;
        return true;
      });
}

Inserted ExactTable::insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) {
  size_t new_keys = 0;
  const auto add = [&](size_t index, Slot slot) {
    const bool is_new = find_slot(slot) == nullptr;
    if (is_new) {
      if (new_keys == limit.new_keys) return false;
      set_.insert(slot);
      ++new_keys;
    }
    marks[index] = is_new ? 0 : 1;
    receipts[index] = is_new ? 1 : 0;
    return true;
  };
  const size_t done = pipeline<16>(
      keys, marks, slot_for, [this](Slot slot) { set_.prefetch(slot.key); }, add);
  return {done, new_keys};
}

void ExactTable::undo(Hash key, Receipt receipt) {
  if (receipt != 0) remove(key);
}

void ExactTable::remove(Hash key) {
  if (Slot* slot = find_slot(slot_for(key))) set_.erase(slot);
}

double ExactTable::fill() const {
  return std::min(1.0, static_cast<double>(set_.size()) / static_cast<double>(shape().cells));
}

uint64_t ExactTable::save(uint64_t cursor, Writer& out) const {
  // A step is sized in slots, not keys, so that a nearly empty table is not read in one go.
  constexpr double kSlotsPerPiece = 16384;
  const auto count = static_cast<size_t>(kSlotsPerPiece * fill()) + 1;
  Writer keys;
  const uint64_t next = set_.walk(cursor, count, [&](Slot slot) { keys.put(slot.key, slot.high); });
  out.put_text(keys.bytes());
  return next;
}

void ExactTable::load(Reader& piece) {
  std::vector<Hash> keys;
  for (Reader in(piece.get_text()); !in.done();) {
    keys.push_back({in.get<uint64_t>(), in.get<uint64_t>()});
  }
  insert_all(keys);
}

}  // namespace bloomgauge
