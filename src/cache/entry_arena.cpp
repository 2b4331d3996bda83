#include "cache/entry_arena.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/budget.h"
#include "base/bytes.h"
#include "base/pages.h"
#include "base/units.h"
#include "cache/entry.h"

namespace bloomgauge {
namespace {

/// A shelf may keep this fraction of its size beyond its last cell.
constexpr uint64_t kSlackShare = 128;

// The first word of a cell that is being freed. No entry starts with so long a varint.
constexpr uint64_t kGap = ~uint64_t{0};
constexpr uint64_t kGone = kGap - 1;

/// A batch that replaces entries lengthens a shelf for a moment, and the next batch would fault
/// the same pages in again. So all the shelves of the process may keep this much between them,
/// as part of its fixed overhead.
Budget& idle_pages() {
  static Budget budget(16 * kMiB);
  return budget;
}

}  // namespace

/// A stack of cells of one size. It starts in small chunks on the heap and goes on in mappings,
/// whose pages cost memory only as far as cells have reached.
class EntryArena::Shelf {
 public:
  Shelf(size_t cell, uint64_t& overhead) : cell_(cell), overhead_(overhead) {
    overhead_ += kOwnBytes;
  }
  Shelf(const Shelf&) = delete;
  Shelf& operator=(const Shelf&) = delete;
  ~Shelf() { overhead_ -= kOwnBytes + least_slack(); }

  size_t cell() const { return cell_; }
  bool empty() const { return used_ == 0; }
  char* last() const { return chunks_[open_ - 1].pages.data() + chunks_[open_ - 1].used - cell_; }

  char* push() {
    if (open_ == 0 || chunks_[open_ - 1].used + cell_ > chunks_[open_ - 1].pages.size()) {
      if (open_ == chunks_.size()) add_chunk();
      ++open_;
    }
    Chunk& chunk = chunks_[open_ - 1];
    chunk.used += cell_;
    if (chunk.used > chunk.touched) {
      touched_ += chunk.used - std::exchange(chunk.touched, chunk.used);
      idle_.settle(0);
    }
    set_used(used_ + cell_);
    return last();
  }

  /// The cell stays readable until `trim`.
  void pop() {
    if ((chunks_[open_ - 1].used -= cell_) == 0) --open_;
    set_used(used_ - cell_);
  }

  /// Gives back the memory beyond the last cell, if there is more of it than may be kept.
  void trim() {
    const uint64_t allowed = used_ + used_ / kSlackShare + least_slack() + idle_.bytes();
    if (touched_ <= allowed || idle_.try_grow(touched_ - allowed)) return;
    for (; chunks_.size() > open_; chunks_.pop_back()) touched_ -= chunks_.back().touched;
    if (Chunk& chunk = chunks_.back(); chunk.pages.is_mapped()) {
      chunk.pages.discard_from(chunk.used);
      touched_ -= std::exchange(chunk.touched, chunk.used) - chunk.used;
    }
    idle_.settle(0);
  }

 private:
  struct Chunk {
    Pages pages;
    size_t used = 0;
    size_t touched = 0;
  };
  static constexpr uint64_t kOwnBytes = 256;

  /// Covers the unused part of a chunk on the heap, or of a page.
  uint64_t least_slack() const { return std::min(used_ / 4, 8 * kKiB); }

  void set_used(uint64_t used) {
    overhead_ -= least_slack();
    used_ = used;
    overhead_ += least_slack();
  }

  void add_chunk() {
    constexpr uint64_t kMostOnHeap = 16 * kKiB;
    const auto whole_cells = [this](uint64_t bytes) { return (bytes / cell_ + 1) * cell_; };
    Pages pages = used_ + cell_ <= kMostOnHeap
                      ? Pages(whole_cells(used_ / 4))
                      : Pages::sparse(whole_cells(std::min(used_, 256 * kMiB)));
    const size_t touched = pages.is_mapped() ? 0 : pages.size();
    chunks_.push_back({std::move(pages), 0, touched});
    touched_ += touched;
  }

  const size_t cell_;
  uint64_t& overhead_;
  std::vector<Chunk> chunks_;
  size_t open_ = 0;  // The number of chunks that hold cells.
  uint64_t used_ = 0;
  uint64_t touched_ = 0;
  Reservation idle_{idle_pages()};
};

EntryArena::EntryArena() = default;

EntryArena::~EntryArena() { shelves_.clear(); }

size_t EntryArena::cell_size(size_t packed_size) {
  const size_t step = std::max(sizeof kGap, std::bit_floor(packed_size) / 128);
  return (packed_size + step - 1) & ~(step - 1);
}

uint64_t EntryArena::bytes_for(uint64_t cell_bytes) const {
  return cell_bytes + cell_bytes / kSlackShare + overhead_;
}

EntryArena::Shelf& EntryArena::shelf_for(size_t cell) {
  if (last_used_ == nullptr || last_used_->cell() != cell) {
    std::unique_ptr<Shelf>& shelf = shelves_[cell];
    if (!shelf) shelf = std::make_unique<Shelf>(cell, overhead_);
    last_used_ = shelf.get();
  }
  return *last_used_;
}

void EntryArena::tidy(Shelf& shelf) {
  if (!shelf.empty()) return shelf.trim();
  last_used_ = nullptr;
  shelves_.erase(shelf.cell());
}

char* EntryArena::allocate(size_t packed_size) { return shelf_for(cell_size(packed_size)).push(); }

void EntryArena::undo_allocate(size_t packed_size) {
  Shelf& shelf = shelf_for(cell_size(packed_size));
  shelf.pop();
  tidy(shelf);
}

void EntryArena::free(const std::vector<char*>& entries, const Moved& moved) {
  std::vector<Shelf*> homes(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    homes[i] = &shelf_for(cell_size(Entry::unpack(entries[i]).packed_size()));
    store(entries[i], kGap);
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    // Cells come off the end of the shelf until one fills this gap, or is this gap.
    for (char* gap = entries[i]; load<uint64_t>(gap) == kGap; homes[i]->pop()) {
      char* last = homes[i]->last();
      if (load<uint64_t>(last) == kGap) {
        store(last, kGone);
      } else {
        std::memcpy(gap, last, homes[i]->cell());
        moved(last, gap);
      }
    }
  }
  // Neighbours mostly share a shelf, so dropping those first leaves little to sort.
  homes.erase(std::unique(homes.begin(), homes.end()), homes.end());
  std::sort(homes.begin(), homes.end(), std::less());
  homes.erase(std::unique(homes.begin(), homes.end()), homes.end());
  for (Shelf* shelf : homes) tidy(*shelf);
}

}  // namespace bloomgauge
