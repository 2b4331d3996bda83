#pragma once

#include <vector>

#include "base/pages.h"
#include "table/flat_table.h"
#include "table/table.h"

namespace bloomgauge {

/// A cuckoo filter: a key is a fingerprint in one of two buckets of four slots.
///
/// A fingerprint takes one slot however often it is added. Further copies, and the rare key for
/// which no slot can be freed, are counted in a side table, so an insert never fails or displaces
/// a key. Both buckets lie in one segment, which lets a segment be saved on its own.
class CuckooTable final : public Table {
 public:
  CuckooTable(const Shape& shape, Pages pages);

  void find(Hashes keys, Marks marks, uint8_t mark) const override;
  Inserted insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) override;
  void undo(Hash key, Receipt receipt) override;
  void remove(Hash key) override;
  double fp_rate() const override;
  double fill() const override;
  std::optional<uint64_t> count() const override { return entries_; }
  uint64_t bytes() const override { return shape().bytes() + extra_bytes_; }
  uint64_t save(uint64_t cursor, Writer& out) const override;
  void load(Reader& piece) override;
  void recount() override;

 private:
  struct Place {
    uint64_t fingerprint;
    uint32_t segment;
    uint16_t first;
    uint16_t second;
  };
  struct Extra {
    uint64_t key;
    uint32_t copies;  // Sticks at its top value.
    uint16_t bucket;
    bool slotless;
  };
  struct Segment {
    FlatTable<Extra> extras;
    uint64_t slotless = 0;
  };

  const Pages& pages() const override { return pages_; }
  char* slots_of(uint64_t segment) const { return pages_.data() + segment * segment_bytes_; }
  uint64_t get(uint64_t segment, uint64_t slot) const;
  void set(uint64_t segment, uint64_t slot, uint64_t fingerprint);
  uint16_t other_bucket(uint64_t bucket, uint64_t fingerprint) const;
  Place locate(Hash key) const;
  void fetch(const Place& place) const;
  bool contains(const Place& place) const;
  /// Puts `with` in the first slot of the bucket that holds `fingerprint`, if one does.
  bool replace(uint64_t segment, uint64_t bucket, uint64_t fingerprint, uint64_t with);
  bool take_slot(const Place& place);
  static Extra extra_for(const Place& place);
  Extra* find_extra(const Place& place) const;
  void add_extra(Segment& segment, const Extra& extra);

  Pages pages_;
  std::vector<Segment> segments_;
  uint64_t segment_bytes_;
  uint64_t segment_buckets_;
  uint64_t fingerprint_mask_;
  uint64_t entries_ = 0;
  uint64_t extra_bytes_ = 0;
};

}  // namespace bloomgauge
