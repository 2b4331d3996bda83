#pragma once

#include "filter/chain.h"
#include "structure/record.h"

/// The stored form of a filter's operations, which docs/format.md describes. Each writer begins
/// with the operation's code, and each reader starts after it.
namespace bloomgauge {

void write_list(Writer& out, const Generations& list);
Generations read_list(Reader& in, Kind kind);

/// The outcome of an Add or a Remove.
struct StoredKeys {
  std::vector<Hash> hashes;
  Homes homes;
  uint64_t newest_keys = 0;  ///< The newest generation's count afterwards.
};

/// `list` is the one that `homes` refers to.
void write_keys(Writer& out, Op op, Hashes hashes, const Homes& homes, const Generations& list);
StoredKeys read_keys(Reader& in, const Generations& list);

}  // namespace bloomgauge
