#include "cli/config.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "http/json.h"

namespace bloomgauge {
namespace {

Json read_memo(const std::string& path) {
  if (path.empty() || access(path.c_str(), F_OK) != 0) return Json::object();
  try {
    return parse_json_object(read_file(path), path);
  } catch (const Error& error) {
    throw Error(error.fault(), "{}; delete it to have every field of the config file applied again",
                error.what());
  }
}

/// Returns the settings that now count as applied.
Json patch_changes(Resource& resource, const Settings& settings, const Json& applied) {
  Json wanted = to_json(settings);
  Json changes = Json::object();
  for (const auto& field : wanted.items()) {
    if (!applied.contains(field.key()) || applied[field.key()] != field.value())
      changes[field.key()] = field.value();
  }
  try {
    if (!changes.empty()) {
      resource.patch([&](Settings& next) { apply_fields(changes, next); });
      log::info("config_applied", {{"filter", resource.name()}, {"fields", changes.dump()}});
    }
    return wanted;
  } catch (const Error& error) {
    log::warning("config_not_applied", {{"filter", resource.name()}, {"reason", error.what()}});
    resource.set_config_error(error.what());
    return applied;
  }
}

}  // namespace

Config::Config(const std::string& path) {
  const Json file = parse_json_object(read_file(path), path);
  std::set<std::string> names;
  for (const auto& section : file.items()) {
    if ((section.key() != "filters" && section.key() != "caches") || !section.value().is_object()) {
      throw Error(
          Fault::Invalid,
          R"({}: the field {} does not fit; the file must be {{"filters":{{NAME:SETTINGS}},"caches":{{NAME:SETTINGS}}}})",
          path, quote(section.key()));
    }
    const Type type = section.key() == "filters" ? Type::Filter : Type::Cache;
    for (const auto& entry : section.value().items()) {
      try {
        validate_name(entry.key());
        if (!names.insert(entry.key()).second)
          throw Error(Fault::Invalid, "a filter and a cache cannot share a name");
        entries_.push_back({entry.key(), settings_from(entry.value(), type)});
      } catch (const Error& error) {
        throw Error(Fault::Invalid, "{}: {} {}: {}", path, name_of(type), quote(entry.key()),
                    error.what());
      }
    }
  }
}

void Config::apply(Registry& registry, const std::string& memo_path) const {
  const Json before = read_memo(memo_path);
  Json memo = before;
  for (const Entry& entry : entries_) {
    const auto existing = registry.find_any(entry.name);
    if (existing && existing->type() != entry.settings.type) {
      const std::string reason =
          fmt::format("the file makes it a {}; delete this {} first", name_of(entry.settings.type),
                      name_of(existing->type()));
      log::warning("config_not_applied", {{"filter", entry.name}, {"reason", reason}});
      existing->set_config_error(reason);
    } else if (existing) {
      memo[entry.name] =
          patch_changes(*existing, entry.settings, before.value(entry.name, Json::object()));
    } else {
      registry.create(entry.name, entry.settings, Registry::IfPresent::Await);
      memo[entry.name] = to_json(entry.settings);
    }
  }
  try {
    if (!memo_path.empty() && memo != before) write_file_atomically(memo_path, to_text(memo));
  } catch (const Error& error) {
    log::error("config_memo_not_written", {{"reason", error.what()}});
  }
}

}  // namespace bloomgauge
