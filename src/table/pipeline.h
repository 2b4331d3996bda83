#pragma once

#include <algorithm>
#include <array>

#include "base/cpu.h"
#include "table/table.h"

namespace bloomgauge {

/// Writes the indices of the unmarked keys from `start` to `end`, and returns their number.
inline size_t list_unmarked(Marks marks, size_t start, size_t end, uint32_t* indices) {
  size_t count = 0;
  for (size_t i = start; i < end; ++i) {
    indices[count] = static_cast<uint32_t>(i);
    count += marks[i] == 0 ? 1 : 0;
  }
  return count;
}

/// The loop that hides memory latency. For each unmarked key, in order: `locate(hash)` works out
/// where it lives, `fetch(place)` starts loading that `kAhead` keys early, and `use(index, place)`
/// does the work, or returns false to stop. Returns the index it stopped at, or the key count.
template <size_t kAhead = 64, class Locate, class Fetch, class Use>
size_t pipeline(Hashes keys, Marks marks, Locate locate, Fetch fetch, Use use) {
  // Returns how many of `count` keys were used. Locating in the same loop fills the waits.
  const auto run = [&](size_t count, auto index_of) {
    std::array<decltype(locate(Hash{})), kAhead> places;
    const auto start = [&](size_t j) { fetch(places[j % kAhead] = locate(keys[index_of(j)])); };
    size_t j = 0;
    for (; j < std::min(count, kAhead); ++j) start(j);
    for (j = 0; j + kAhead < count; ++j) {
      if (!use(index_of(j), places[j % kAhead])) return j;
      start(j + kAhead);
    }
    while (j < count && use(index_of(j), places[j % kAhead])) ++j;
    return j;
  };
  uint8_t any_mark = 0;
  for (const uint8_t mark : marks.first(keys.size())) any_mark |= mark;
  if (any_mark == 0) return run(keys.size(), [](size_t j) { return j; });

  constexpr size_t kStep = 1024;
  std::array<uint32_t, kStep> indices;
  for (size_t start = 0; start < keys.size(); start += kStep) {
    const size_t count =
        list_unmarked(marks, start, std::min(keys.size(), start + kStep), indices.data());
    const size_t used = run(count, [&](size_t j) { return indices[j]; });
    if (used < count) return indices[used];
  }
  return keys.size();
}

}  // namespace bloomgauge
