#pragma once

#include "engine/resource.h"

namespace bloomgauge {

/// Holds the name of a filter or cache that could not be loaded, so that it answers 503 rather
/// than "not seen" until it is reset, imported over or deleted.
class Unavailable final : public Resource {
 public:
  Unavailable(std::string name, Type type, std::string reason, const Environment& environment)
      : Resource(std::move(name), {.type = type}, environment), reason_(std::move(reason)) {}

  void require_available() const override { throw Error(Fault::Unavailable, "{}", reason_); }
  void patch(const SettingsEdit& /*edit*/) override { require_available(); }
  void create() override { require_available(); }
  void replay(Op op, Reader& /*in*/) override { reject(op); }
  void finish_loading() override { require_available(); }

 private:
  void describe(Status& status) const override { status.unavailable = reason_; }
  Pieces save(Writer& /*out*/) const override { throw Error(Fault::Unavailable, "{}", reason_); }
  void write_tallies(Writer& /*out*/) const override {}
  void do_upkeep() override {}

  std::string reason_;
};

}  // namespace bloomgauge
