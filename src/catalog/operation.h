#pragma once

#include <memory>
#include <string_view>

#include "catalog/tallies.h"
#include "structure/skip.h"
#include "structure/structure.h"

namespace bloomgauge {

/// Where an operation reports what it did.
struct Counters {
  std::string_view name;
  Millis now;
  Tallies& tallies;
  LiveEventCounts& events;
  SkipSink* skips;

  /// Hands one batch's evidence to the meter. FpMeter::observe describes the two rates.
  void measure(const Evidence& evidence, double estimated, double after) const {
    const FpMeter::Counts counted = tallies.meter().observe(evidence, estimated, after, now);
    events.add(Event::FalsePositive, counted.false_positives);
    events.add(Event::TrueNegative, counted.true_negatives);
  }
};

/// One request's work on a filter or cache, which a Holder runs in one or more steps. It keeps its
/// own progress, so after a Busy it goes on from where it stopped, on any thread.
class Operation {
 public:
  enum class Role {
    Read,    ///< It shares the lock, and must not change the structure.
    Insert,  ///< A refusal makes the health critical, and a success cures that.
    Erase,   ///< A refusal makes the health critical.
    Admin,   ///< A success cures an earlier refusal.
  };

  explicit Operation(Role role) : role_(role) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  Role role() const { return role_; }

  /// Runs before each step with no lock held, so `hashing` may be out of date by the step.
  virtual void prepare(Hashing /*hashing*/) {}
  /// Runs under the lock, and returns whether the operation is done. If it throws, that step has
  /// changed nothing.
  virtual bool step(Structure& structure, const Effects& effects) = 0;
  /// Runs after each step with no lock held.
  virtual void report(const Counters& /*counters*/) {}

 private:
  friend class Holder;

  const Role role_;
  bool is_applied_ = false;
  /// The journal that must be synced up to `journal_position_` before the reply, if any.
  std::shared_ptr<Journal> unsynced_;
  uint64_t journal_position_ = 0;
};

/// Edits a copy of the current settings.
using SettingsEdit = std::function<void(Settings&)>;

/// Changes settings, and keeps every key.
class Patch final : public Operation {
 public:
  explicit Patch(SettingsEdit edit) : Operation(Role::Admin), edit_(std::move(edit)) {}

  bool step(Structure& structure, const Effects& effects) override {
    Settings next = next_.value_or(structure.settings());
    if (!next_) edit_(next);
    structure.settings().validate_change_to(next);
    const bool is_done = structure.move_towards(next, effects);
    next_ = next;
    return is_done;
  }

 private:
  SettingsEdit edit_;
  std::optional<Settings> next_;  // Set once the first step has succeeded.
};

}  // namespace bloomgauge
