#pragma once

#include <cstdint>
#include <string_view>

namespace bloomgauge {

/// A record is a run of operations that apply together or not at all. Each starts with one of
/// these bytes. They record outcomes, never decisions, so a replay does not depend on the policy
/// or the sizing of the release that reads it. docs/format.md gives their fields.
enum class Op : uint8_t {
  Define = 1,
  Complete = 2,
  Settings = 3,
  Tallies = 4,
  Cells = 5,
  Observations = 6,
  List = 7,
  Add = 8,
  Remove = 9,
  Reply = 10,
  Guard = 11,
  Put = 12,
  Invalidate = 13,
  BrokenTargets = 14,
};

/// Where one filter's or cache's records go before their change is acknowledged.
class Journal {
 public:
  virtual ~Journal() = default;

  /// Takes the whole record, or throws having taken none of it.
  virtual void append(std::string_view record) = 0;
  /// Whether a reply must wait for `sync`.
  virtual bool syncs_each_write() const = 0;
  /// Returns once all that was appended is on disk.
  virtual void sync() = 0;
};

}  // namespace bloomgauge
