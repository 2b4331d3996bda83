#include "http/json.h"
#include "http/routes.h"
#include "storage/exporter.h"
#include "storage/loader.h"

namespace bloomgauge::routes {
namespace {

/// Loads an export beside the filter that it is for, which it touches only once it is whole.
class Import final : public Upload {
 public:
  explicit Import(const Call& call)
      : loader_(
            Loader::Source::Upload,
            [&registry = call.backend.registry, name = call.name,
             type = call.type](const Settings& settings) {
              if (settings.type != type || settings.shared) {
                throw Error(Fault::Conflict, "the data is that of a {}{}, not of a local {}",
                            settings.shared ? "shared " : "", name_of(settings.type),
                            name_of(type));
              }
              return registry.make(name, settings);
            },
            call.memory.budget()) {}

  void feed(std::string_view bytes) override { loader_.feed(bytes); }
  std::shared_ptr<Resource> finish() { return loader_.finish(); }

 private:
  Loader loader_;
};

std::shared_ptr<Resource> uploaded(const Call& call) {
  about_to_block();
  if (call.upload != nullptr) return dynamic_cast<Import&>(*call.upload).finish();
  Import whole(call);
  whole.feed(call.body);
  return whole.finish();
}

}  // namespace

Reply list(const Call& call) {
  about_to_block();
  std::vector<Status> statuses = call.backend.statuses();
  std::erase_if(statuses, [&](const Status& status) { return status.settings.type != call.type; });
  call.memory.charge(statuses.size() * 4 * kKiB);
  return {.body = status_list_text(call.type, statuses)};
}

Reply create(const Call& call) {
  const bool reset = call.query.flag("reset");
  const bool if_absent = call.query.flag("if_absent");
  if (reset && if_absent) throw Error(Fault::Invalid, "give reset or if_absent, not both");
  using IfPresent = Registry::IfPresent;
  const IfPresent otherwise = if_absent ? IfPresent::Keep : IfPresent::MustMatch;
  const auto created = call.backend.registry.create(call.name, parse_settings(call.body, call.type),
                                                    reset ? IfPresent::Reset : otherwise);
  return {.status = created.is_new ? 201 : 200, .body = status_text(created.resource->status())};
}

Reply status(const Call& call) {
  return {.body = status_text(call.backend.registry.find(call.name, call.type)->status())};
}

Reply patch(const Call& call) {
  const auto resource = call.resource();
  resource->patch(parse_settings_edit(call.body));
  resource->set_config_error("");
  return {.body = status_text(resource->status())};
}

Reply erase(const Call& call) {
  if (!call.body.empty() && call.body != "{}") {
    throw Error(Fault::Invalid,
                "this deletes the whole {}, so it takes no body; to drop some keys, POST them to "
                ".../{}",
                name_of(call.type), call.type == Type::Cache ? "invalidate" : "remove");
  }
  call.backend.registry.erase(call.name, call.type);
  return {.body = "{\"deleted\":true}\n"};
}

Reply export_bytes(const Call& call) {
  about_to_block();
  const auto resource = call.resource();
  if (resource->settings().shared) {
    throw Error(Fault::Conflict,
                "{} is shared, so its data is in the store; back the store up instead", call.name);
  }
  const auto exporter = std::make_shared<Exporter>(resource, call.memory.budget());
  const std::string file_name = fmt::format("{}.{}", call.name, name_of(call.type));
  return {
      .content_type = "application/octet-stream",
      .headers = {{"Content-Disposition", fmt::format("attachment; filename=\"{}\"", file_name)}},
      .stream = [exporter](std::string& out) { return exporter->read(out); }};
}

std::unique_ptr<Upload> begin_upload(const Call& call) {
  validate_name(call.name);
  return std::make_unique<Import>(call);
}

Reply import_bytes(const Call& call) {
  const auto resource = uploaded(call);
  const bool is_new = call.backend.registry.import(resource);
  return {.status = is_new ? 201 : 200, .body = status_text(resource->status())};
}

Reply merge(const Call& call) {
  call.resource();
  return {.body = status_text(call.backend.registry.merge(uploaded(call))->status())};
}

}  // namespace bloomgauge::routes
