#pragma once

#include <string_view>

#include "catalog/holder.h"

namespace bloomgauge {

/// Makes room in the memory budget for one write, while that write waits. As long as it lives,
/// caches that evict do not grow back into the room that it has made.
class Room {
 public:
  explicit Room(const Environment& environment)
      : environment_(environment), promise_(environment.memory) {}

  /// Asks every holder but `spared` to free memory, and returns whether `shortfall` bytes were
  /// freed. It evicts nothing if evicting everything would not do. It takes the locks of listed
  /// holders, so the caller may hold none of those.
  bool make(uint64_t shortfall, std::string_view spared = {});

 private:
  std::optional<uint64_t> ask(const std::shared_ptr<Holder>& holder, Sacrifice sacrifice,
                              uint64_t bytes) const;
  const Environment& environment_;
  Promise promise_;
};

}  // namespace bloomgauge
