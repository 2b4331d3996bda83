#pragma once

#include <optional>
#include <vector>

#include "engine/resource.h"

namespace bloomgauge {

/// One byte a key: 1 for seen, or for removed.
using Answers = std::vector<uint8_t>;

/// A batch of keys, and what the request said about them.
struct Batch {
  Keys keys;
  std::string_view context;
  std::string_view traceparent;
  std::string_view idempotency_key;
  bool log_skips = true;
};

struct Rotation {
  uint64_t dropped_keys = 0;
  uint64_t at_risk_keys = 0;
};

/// "Have we seen this?", wherever the bits live. A call that throws has changed nothing.
class Filter : public Resource {
 public:
  using Resource::Resource;

  virtual Answers check(const Batch& batch) = 0;
  /// Answers as `check` would have just before each key was added.
  virtual Answers add(const Batch& batch) = 0;
  virtual Answers remove(const Batch& batch) = 0;
  virtual Rotation rotate(std::optional<uint64_t> capacity) = 0;

 protected:
  /// What a batch came to, key by key.
  struct Findings {
    Hashes hashes;
    std::span<const uint8_t> seen;
    std::span<const Verdict> verdicts;  ///< Empty if all are unknown.
  };
  /// Counts the answers from `start` to `end`, which were given at `fp_rate`, and hands the "seen"
  /// ones to the skip log.
  void report(const Batch& batch, const Findings& findings, size_t start, size_t end,
              double fp_rate, SkipLogging logging) const;
  void require_removal(Kind kind) const;

  double expected_wrong_skips() const;
  void write_skip_tallies(Writer& out) const;
  void read_skip_tallies(Reader& in);

 private:
  mutable std::atomic<double> wrong_skips_{0};
  mutable std::atomic<uint64_t> skips_{0};
};

}  // namespace bloomgauge
