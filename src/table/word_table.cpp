#include "table/word_table.h"

#include <algorithm>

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

void WordTable::unite(const WordTable& other) {
  for (size_t i = 0; i < words().size(); ++i) words()[i] |= other.words()[i];
  recount();
}

}  // namespace bloomgauge
