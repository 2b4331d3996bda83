#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

namespace bloomgauge {

/// The memory of a cache's packed entries. Each has a cell on the shelf for its size, and a shelf
/// has no gaps: its last entry moves into a cell that is freed. So a few survivors never pin the
/// pages of many that left, as they would with an allocator, which cannot move anything.
class EntryArena {
 public:
  /// Told of an entry that has been copied to another cell, so that it can be found there.
  using Moved = std::function<void(const char* from, char* to)>;

  EntryArena();
  EntryArena(const EntryArena&) = delete;
  EntryArena& operator=(const EntryArena&) = delete;
  ~EntryArena();

  /// The size of the cell for an entry: at most 7 bytes or 0.8% more than the entry.
  static size_t cell_size(size_t packed_size);

  char* allocate(size_t packed_size);
  /// Takes back the cell that `allocate` gave last. Nothing moves.
  void undo_allocate(size_t packed_size);
  /// Frees the cells of these entries. Any other entry may move.
  void free(const std::vector<char*>& entries, const Moved& moved);

  /// The memory that it needs to hold cells of this total size.
  uint64_t bytes_for(uint64_t cell_bytes) const;

 private:
  class Shelf;

  Shelf& shelf_for(size_t cell);
  void tidy(Shelf& shelf);

  std::unordered_map<size_t, std::unique_ptr<Shelf>> shelves_;
  Shelf* last_used_ = nullptr;
  uint64_t overhead_ = 0;
};

}  // namespace bloomgauge
