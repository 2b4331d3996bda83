#pragma once

#include <algorithm>
#include <array>

#include "base/cpu.h"
#include "filter/table.h"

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
  constexpr size_t kStep = 512;
  std::array<decltype(locate(Hash{})), kStep> places;
  std::array<uint32_t, kStep> indices;
  for (size_t start = 0; start < keys.size(); start += kStep) {
    const size_t count =
        list_unmarked(marks, start, std::min(keys.size(), start + kStep), indices.data());
    for (size_t j = 0; j < count; ++j) places[j] = locate(keys[indices[j]]);
    for (size_t j = 0; j < std::min(count, kAhead); ++j) fetch(places[j]);
    for (size_t j = 0; j < count; ++j) {
      if (j + kAhead < count) fetch(places[j + kAhead]);
      if (!use(indices[j], places[j])) return indices[j];
    }
  }
  return keys.size();
}

}  // namespace bloomgauge
