#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "base/hash.h"

namespace bloomgauge {

/// The structure that a user asks for.
enum class Kind : uint8_t { Bloom, Counting, Cuckoo, Exact };

constexpr bool can_remove(Kind kind) { return kind != Kind::Bloom; }
/// Whether each add must be paired with its own remove.
constexpr bool is_multiset(Kind kind) { return kind == Kind::Counting || kind == Kind::Cuckoo; }

/// How a table places keys. docs/format.md defines each one.
enum class Layout : uint8_t { Classic, Blocked, Counting, Cuckoo, Exact, Sharded };

constexpr uint64_t kBlockBits = 512;
constexpr uint32_t kBlockWords = 8;
constexpr uint64_t kBucketSlots = 4;
constexpr uint64_t kSegmentBuckets = 32768;
constexpr uint32_t kMostProbes = 64;
constexpr uint32_t kWidestFingerprint = 57;  // What one unaligned 64-bit load always holds.

/// All that decides where a hash lands.
struct Shape {
  Layout layout = Layout::Classic;
  uint64_t cells = 1;  ///< Bits, counters or slots.
  uint32_t k = 1;      ///< Probes a key; for Cuckoo, fingerprint bits; for Sharded, parts.
  uint64_t salt = 0;   ///< Makes the errors of a filter's generations independent.

  bool operator==(const Shape&) const = default;

  Kind kind() const;
  uint64_t bytes() const;
  Halves halves_read() const { return layout == Layout::Blocked ? Halves::Low : Halves::Both; }
  /// The places a lookup may visit.
  uint32_t probes() const;
  /// A cuckoo table is this many independent parts of one size.
  uint64_t segments() const;

  void write(Writer& out) const { out.put(layout, cells, k, salt); }
  /// Throws unless a table can have the shape.
  static Shape read(Reader& in);
};

}  // namespace bloomgauge
