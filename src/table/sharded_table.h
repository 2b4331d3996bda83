#pragma once

#include <string>
#include <vector>

#include "table/word_table.h"

namespace bloomgauge {

/// Says which classic tables a ShardedTable is made of, and where their bits lie.
class ShardDirectory {
 public:
  static constexpr uint32_t kMostShards = 16384;

  struct Part {
    uint32_t shard = 0;
    Shape shape;
    uint64_t offset = 0;  ///< Of its bits, in bytes from the start of the table.
  };

  /// The parts must be in the order of their shards. It works out their offsets.
  ShardDirectory(uint32_t shards, std::vector<Part> parts);
  /// Throws unless `bytes` is a directory.
  static ShardDirectory read(std::string_view bytes);
  static uint64_t bytes_for(uint64_t parts) { return 8 + 32 * parts; }

  /// What the table's memory starts with.
  std::string bytes() const;
  Shape shape() const;
  std::span<const Part> parts() const { return parts_; }
  /// The parts that may hold the key.
  std::span<const Part> parts_of(Hash key) const {
    const uint64_t shard = reduce(key.high, first_parts_.size() - 1);
    return parts().subspan(first_parts_[shard], first_parts_[shard + 1] - first_parts_[shard]);
  }
  /// The mean over the shards, given the number of bits set in each part.
  double fp_rate(std::span<const uint64_t> bits_set) const;

 private:
  std::vector<Part> parts_;
  std::vector<uint32_t> first_parts_;  // For each shard, and one more for the end.
};

/// The bits of a filter that release 0.1.0 kept in Redis. The high half of a key's hash picks a
/// shard, and each shard has any number of classic tables. It takes no new keys, so an ordinary
/// table always follows it in a filter's list.
///
/// Its memory starts with its directory, whose checksum is the salt of its shape. So it is saved
/// and merged as plain words, and two tables of one shape place keys alike.
class ShardedTable final : public WordTable {
 public:
  using WordTable::WordTable;

  void find(Hashes keys, Marks marks, uint8_t mark) const override;
  Inserted insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) override;
  void undo(Hash /*key*/, Receipt /*receipt*/) override {}
  double fp_rate() const override { return fp_rate_; }
  double fill() const override { return fill_; }
  void recount() override;

 private:
  ShardDirectory directory_{1, {}};
  double fp_rate_ = 0;
  double fill_ = 0;
};

}  // namespace bloomgauge
