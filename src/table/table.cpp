#include "table/table.h"

#include <algorithm>
#include <array>

#include "table/blocked_table.h"
#include "table/cuckoo_table.h"
#include "table/exact_table.h"
#include "table/scattered_table.h"
#include "table/sharded_table.h"

namespace bloomgauge {

std::unique_ptr<Table> Table::make(const Shape& shape, Pages spare) {
  Pages pages(shape.bytes(), std::move(spare));
  switch (shape.layout) {
    case Layout::Blocked:
      return std::make_unique<BlockedTable>(shape, std::move(pages));
    case Layout::Counting:
      return std::make_unique<CountingTable>(shape, std::move(pages));
    case Layout::Cuckoo:
      return std::make_unique<CuckooTable>(shape, std::move(pages));
    case Layout::Exact:
      return std::make_unique<ExactTable>(shape, std::move(pages));
    case Layout::Sharded:
      return std::make_unique<ShardedTable>(shape, std::move(pages));
    default:
      return std::make_unique<ClassicTable>(shape, std::move(pages));
  }
}

bool Table::may_contain(Hash key) const {
  uint8_t mark = 0;
  find({&key, 1}, {&mark, 1}, 1);
  return mark != 0;
}

void Table::insert_all(Hashes keys) {
  constexpr size_t kStep = 1024;
  std::array<uint8_t, kStep> marks;
  std::array<Receipt, kStep> receipts;
  for (size_t at = 0; at < keys.size(); at += kStep) {
    const size_t count = std::min(kStep, keys.size() - at);
    std::fill_n(marks.begin(), count, 0);
    insert(keys.subspan(at, count), marks, receipts, {});
  }
}

}  // namespace bloomgauge
