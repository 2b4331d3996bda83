#include "catalog/patch.h"

namespace bloomgauge {
namespace {

/// Sets only the fields that differ, so that two sidecars' changes to different fields both hold.
SettingsEdit difference(const Settings& before, const Settings& after) {
  return [before, after](Settings& settings) {
    const auto carry = [&](auto... fields) {
      ((before.*fields != after.*fields ? void(settings.*fields = after.*fields) : void()), ...);
    };
    carry(&Settings::capacity, &Settings::fp_rate, &Settings::when_full, &Settings::window,
          &Settings::skip_log, &Settings::ttl, &Settings::max_bytes);
  };
}

}  // namespace

Patch::Patch(Reader& proposal) : Operation(Role::Admin) {
  const Settings before = Settings::read(proposal);
  edit_ = difference(before, Settings::read(proposal));
}

Settings Patch::edited(const Settings& current) const {
  Settings next = current;
  edit_(next);
  next.shared = false;  // Sharing is the holder's concern, and the catalog changes it.
  current.validate_change_to(next);
  return next;
}

void Patch::propose(const Structure& structure, Writer& out) {
  const Settings next = edited(structure.settings());
  out.put(CommandCode::Patch);
  structure.settings().write(out);
  next.write(out);
  edit_ = difference(structure.settings(), next);
  next_.reset();
}

bool Patch::step(Structure& structure, const Effects& effects) {
  const Settings next = next_ ? *next_ : edited(structure.settings());
  const bool is_done = structure.move_towards(next, effects);
  next_ = next;
  return is_done;
}

}  // namespace bloomgauge
