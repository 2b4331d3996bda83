#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/pages.h"
#include "table/shape.h"

namespace bloomgauge {

/// One byte a key: zero until a table is found to hold it.
using Marks = std::span<uint8_t>;

/// What one insert changed, in a form that only its table reads. Zero is no change.
using Receipt = uint64_t;

/// How far an insert may go. Keys that already read as present never count against it.
struct Limit {
  uint64_t new_keys = std::numeric_limits<uint64_t>::max();
  double fp_rate = 1;
};

struct Inserted {
  size_t keys = 0;      ///< The length of the prefix that was dealt with.
  size_t new_keys = 0;  ///< How many of them read as absent before.
};

/// A fixed-size set of hashes that may answer "present" wrongly, but never "absent". It holds no
/// lock: const calls may overlap each other, and nothing else.
class Table {
 public:
  static constexpr uint64_t kSaved = std::numeric_limits<uint64_t>::max();

  /// `spare` is memory that it may use.
  static std::unique_ptr<Table> make(const Shape& shape, Pages spare = {});

  explicit Table(const Shape& shape) : shape_(shape) {}
  virtual ~Table() = default;

  /// Sets to `mark` the mark of each key that may be present. Marked keys are passed over.
  virtual void find(Hashes keys, Marks marks, uint8_t mark) const = 0;

  /// Adds the unmarked keys in order, marks with 1 those that read as present already, and stops
  /// before the first that would pass `limit`. Receipts of marked keys are left alone, and the
  /// marks and receipts past the stop mean nothing.
  virtual Inserted insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) = 0;

  /// Takes back an insert. Later ones must be taken back first.
  virtual void undo(Hash key, Receipt receipt) = 0;

  /// Takes out one add of a key that reads as present, for the kinds that can.
  virtual void remove(Hash /*key*/) {}

  /// The chance that a random absent key reads as present, from the cells as they are now.
  virtual double fp_rate() const = 0;
  /// The share of cells in use.
  virtual double fill() const = 0;
  /// Distinct keys held, for the kinds that can remove; their owner cannot keep that count.
  virtual std::optional<uint64_t> count() const { return std::nullopt; }
  virtual uint64_t bytes() const { return shape_.bytes(); }

  /// Writes the piece at `cursor`, which starts at 0, and returns the next cursor or kSaved. The
  /// table may change between pieces: loading them in order with those changes restores it.
  virtual uint64_t save(uint64_t cursor, Writer& out) const = 0;
  virtual void load(Reader& piece) = 0;
  /// Must follow the last `load`.
  virtual void recount() = 0;

  /// The next piece of its memory to `warm`, if `keys` would touch most of its pages anyway.
  std::span<char> take_cold_memory(uint64_t keys) const {
    constexpr uint64_t kSmallPage = 4096;
    return keys * kSmallPage >= pages().size() ? pages().take_cold() : std::span<char>();
  }

  const Shape& shape() const { return shape_; }
  bool may_contain(Hash key) const;
  /// Inserts without a limit.
  void insert_all(Hashes keys);

 private:
  virtual const Pages& pages() const = 0;

  Shape shape_;
};

}  // namespace bloomgauge
