#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/budget.h"

namespace bloomgauge {

class Resource;

/// What a filter or cache gives up for a write that lacks memory, in the order of asking.
enum class Sacrifice { Unused, LiveEntries };

/// Lists every filter and cache that could give way.
using Neighbours = std::function<std::vector<std::shared_ptr<Resource>>()>;

/// Makes room in the memory budget for one write, on that write's thread. While it lives, caches
/// that evict do not grow back into the room that it has made.
class Room {
 public:
  Room(Budget& budget, const Neighbours& neighbours) : budget_(budget), neighbours_(neighbours) {}
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;
  ~Room() { promise(0); }

  /// Has `shortfall` bytes freed, by any but the one named `spared`, and returns whether they were.
  /// It evicts nothing if evicting everything would not do. Call it with no resource locked.
  bool make(uint64_t shortfall, std::string_view spared = {});

  /// The room that is being kept for the writes of other threads.
  static uint64_t promised_to_others(const Budget& budget);

 private:
  void promise(uint64_t bytes);

  Budget& budget_;
  const Neighbours& neighbours_;
  uint64_t promised_ = 0;
};

}  // namespace bloomgauge
