#pragma once

#include <functional>
#include <optional>

#include "catalog/operation.h"

namespace bloomgauge {

/// Edits a copy of the current settings.
using SettingsEdit = std::function<void(Settings&)>;

/// Changes settings, and keeps every key.
class Patch final : public Operation {
 public:
  explicit Patch(SettingsEdit edit) : Operation(Role::Admin), edit_(std::move(edit)) {}
  explicit Patch(Reader& proposal);

  void propose(const Structure& structure, Writer& out) override;
  bool step(Structure& structure, const Effects& effects) override;

 private:
  Settings edited(const Settings& current) const;

  SettingsEdit edit_;
  std::optional<Settings> next_;  // Set once the first step has succeeded.
};

}  // namespace bloomgauge
