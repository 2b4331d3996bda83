#include "filter/word_table.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/units.h"

namespace bloomgauge {

uint64_t WordTable::save(uint64_t cursor, Writer& out) const {
  const uint64_t end = std::min<uint64_t>(cursor + 256 * kKiB, pages_.size());
  out.put(cursor);
  out.put_text({pages_.data() + cursor, end - cursor});
  return end == pages_.size() ? kSaved : end;
}

void WordTable::load(Reader& piece) {
  const auto offset = piece.get<uint64_t>();
  const std::string_view bytes = piece.get_text();
  expect_stored(offset <= pages_.size() && bytes.size() <= pages_.size() - offset,
                "cells that lie outside their table");
  std::copy(bytes.begin(), bytes.end(), pages_.data() + offset);
}

uint64_t WordTable::keys_in_union(const WordTable& other, uint64_t own_keys,
                                  uint64_t other_keys) const {
  double set = 0;
  for (size_t i = 0; i < words().size(); ++i) set += std::popcount(words()[i] | other.words()[i]);
  const auto cells = static_cast<double>(shape().cells);
  const double keys = -std::log1p(-set / cells) * cells / shape().k;
  return static_cast<uint64_t>(std::clamp(std::round(keys),
                                          static_cast<double>(std::max(own_keys, other_keys)),
                                          static_cast<double>(own_keys + other_keys)));
}

void WordTable::unite(const WordTable& other) {
  for (size_t i = 0; i < words().size(); ++i) words()[i] |= other.words()[i];
  recount();
}

}  // namespace bloomgauge
