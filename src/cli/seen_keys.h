#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/hash.h"
#include "cli/dedupe.h"

namespace bloomgauge {

/// For each key of a batch, 1 if it has come before, in that batch or earlier, and otherwise 0.
using Repeats = std::span<const uint8_t>;

/// The keys that `dedupe` has seen.
class SeenKeys {
 public:
  using Print = std::function<void(Repeats)>;

  virtual ~SeenKeys() = default;

  /// Calls `print` once, and remembers the keys. Nothing that outlasts the process is written
  /// until `print` has returned, so a kill can repeat a batch but cannot lose one.
  virtual void sift(Keys keys, const Print& print) = 0;
  /// Throws if what should outlast the process may not.
  virtual void close() {}
};

/// A filter in this process. Without --state, an exact one keeps its runs under `scratch`.
std::unique_ptr<SeenKeys> seen_here(const DedupeOptions& options, const std::string& scratch);
/// The filter that --filter names.
std::unique_ptr<SeenKeys> seen_by_server(const DedupeOptions& options);

}  // namespace bloomgauge
