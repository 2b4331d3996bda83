#pragma once

#include <string_view>

#include "catalog/holder.h"

namespace bloomgauge {

/// Makes room in the memory budget for one write, on that write's thread. While it lives, caches
/// that evict do not grow back into the room that it has made.
class Room {
 public:
  explicit Room(const Environment& environment)
      : environment_(environment), promise_(environment.memory) {}

  /// Has `shortfall` bytes freed, by any but the one named `spared`, and returns whether they were.
  /// It evicts nothing if evicting everything would not do. It takes the locks of listed holders,
  /// so the caller may hold none of those.
  bool make(uint64_t shortfall, std::string_view spared = {});

 private:
  const Environment& environment_;
  Promise promise_;
};

}  // namespace bloomgauge
