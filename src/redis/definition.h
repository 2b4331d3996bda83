#pragma once

#include <string>

#include "engine/settings.h"

namespace bloomgauge::redis {

/// What a shared name stands for, as the store holds it for every sidecar.
struct Definition {
  Settings settings;
  /// Random, and part of the names of its data's keys, so that no other data can pass for it.
  uint64_t incarnation = 0;
  uint64_t revision = 0;   ///< Counts changes of settings and manual rotations.
  uint64_t rotations = 0;  ///< The manual ones.
  uint32_t shards = 1;
  /// Whether it knowingly took the place of another. If not, the store had lost that one.
  bool succeeds = false;
  bool deleted = false;

  std::string bytes() const;
  /// Throws on bytes that this release did not write.
  static Definition from(std::string_view bytes);
};

}  // namespace bloomgauge::redis
