#include "cli/config.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "server/json.h"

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

void note_unapplied(Holder& holder, const std::string& reason) {
  log::warning("config_not_applied", {{"filter", holder.name()}, {"reason", reason}});
  holder.set_config_error(reason);
}

/// The file governs the fields that it spells out, and those in `applied`. Returns what now counts
/// as applied.
Json patch_changes(Catalog& catalog, Holder& holder, const Config::Entry& entry,
                   const Json& applied) {
  Json wanted = Json::object();
  Json changes = Json::object();
  const Json all = to_json(entry.settings);
  for (const auto& field : all.items()) {
    const bool was_applied = applied.contains(field.key());
    // A seed cannot change, so only one that the file spells out is held against the filter.
    if ((!was_applied || field.key() == "seed") &&
        std::count(entry.fields.begin(), entry.fields.end(), field.key()) == 0)
      continue;
    wanted[field.key()] = field.value();
    if (!was_applied || applied[field.key()] != field.value()) changes[field.key()] = field.value();
  }
  try {
    if (!changes.empty()) {
      catalog.patch(holder.name(), holder.type(),
                    [&](Settings& next) { apply_fields(changes, next); });
      log::info("config_applied", {{"filter", holder.name()}, {"fields", changes.dump()}});
    }
    return wanted;
  } catch (const Error& error) {
    note_unapplied(holder, error.what());
    return applied;
  }
}

/// Returns what now counts as applied. One that finds no room answers 503, and the others serve.
Json create(Catalog& catalog, const Config::Entry& entry) try {
  catalog.create(entry.name, entry.settings, IfPresent::Await);
  return to_json(entry.settings);
} catch (const Error& error) {
  if (error.fault() != Fault::NoRoom && error.fault() != Fault::Unavailable) throw;
  const auto absent = std::make_shared<Holder>(
      entry.name, entry.settings.type,
      fmt::format("its entry in the config file could not be created: {}; then restart, or PUT it "
                  "with ?reset=true",
                  error.what()),
      catalog.environment());
  note_unapplied(*absent, error.what());
  catalog.restore(absent);
  return {};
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
        for (const auto& field : entry.value().items())
          entries_.back().fields.push_back(field.key());
      } catch (const Error& error) {
        throw Error(Fault::Invalid, "{}: {} {}: {}", path, name_of(type), quote(entry.key()),
                    error.what());
      }
    }
  }
}

void Config::apply(Catalog& catalog, const std::string& memo_path) const {
  const Json before = read_memo(memo_path);
  Json memo = before;
  for (const Entry& entry : entries_) {
    const auto existing = catalog.find_any(entry.name);
    if (existing && existing->type() != entry.settings.type) {
      note_unapplied(*existing,
                     fmt::format("the file makes it a {}; delete this {} first",
                                 name_of(entry.settings.type), name_of(existing->type())));
    } else {
      memo[entry.name] =
          existing ? patch_changes(catalog, *existing, entry, before.value(entry.name, Json()))
                   : create(catalog, entry);
    }
  }
  try {
    if (!memo_path.empty() && memo != before) write_file_atomically(memo_path, to_text(memo));
  } catch (const Error& error) {
    log::error("config_memo_not_written", {{"reason", error.what()}});
  }
}

}  // namespace bloomgauge
