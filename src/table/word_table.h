#pragma once

#include <span>

#include "base/pages.h"
#include "table/table.h"

namespace bloomgauge {

/// A table that is one array of 64-bit words, in which no cell depends on another.
class WordTable : public Table {
 public:
  WordTable(const Shape& shape, Pages pages) : Table(shape), pages_(std::move(pages)) {}

  uint64_t save(uint64_t cursor, Writer& out) const override;
  void load(Reader& piece) override;

  /// Sets every bit that `other`, a Bloom table of the same shape, has set.
  void unite(const WordTable& other);

 protected:
  std::span<uint64_t> words() const { return {pages_.data<uint64_t>(), pages_.size() / 8}; }

 private:
  const Pages& pages() const override { return pages_; }

  Pages pages_;
};

}  // namespace bloomgauge
