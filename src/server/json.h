#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>

#include "catalog/patch.h"
#include "filter/filter.h"
#include "redis/link.h"
#include "reported/report.h"
#include "server/remedies.h"
#include "storage/skip_search.h"
#include "structure/status.h"

/// Settings and status as JSON, for the API, the config file and the command line alike.
namespace bloomgauge {

class Query;
using Json = nlohmann::ordered_json;

/// Parses a JSON object that a person may have written. Errors name `subject`, with the line.
Json parse_json_object(std::string_view text, std::string_view subject);
/// One line of text. Bytes that are not UTF-8 are replaced.
std::string to_text(const Json& json);

/// Sets the fields that `fields` has; null restores a default. Throws on an unknown field or a
/// value of the wrong form, and leaves ranges and combinations to Settings::validate.
void apply_fields(const Json& fields, Settings& settings);
/// The same from the defaults, with the required fields checked and the result validated.
Settings settings_from(const Json& fields, Type type);
Json to_json(const Settings& settings);
/// The commands of its remedies are for a client that reaches this server by `contact`.
Json to_json(const Status& status, const Contact& contact);

// The same for request and reply bodies, so that their callers need not include the library.
void require_settings_size(uint64_t size);
Settings parse_settings(std::string_view body, Type type);
SettingsEdit parse_settings_edit(std::string_view body);
/// The settings of a rebuilt filter: `current`, if it has any, with the changes that a query names.
Settings parse_rebuilt_settings(const std::optional<Settings>& current, const Query& query);
/// The optional {"capacity":N} of a rotate.
std::optional<uint64_t> parse_rotate_capacity(std::string_view body);
Report parse_report(std::string_view body);
std::string status_text(const Status& status, const Contact& contact);
std::string status_list_text(Type type, std::span<const Status> statuses, const Contact& contact);
std::string rotation_text(const Rotation& rotation, const Status& status, const Contact& contact);
std::string source_list_text(std::span<const redis::SourceStatus> sources);
std::string assessment_text(const Assessment& assessment);

constexpr std::string_view kDamagedSkipLog =
    "part of the skip log is damaged, so skips may be missing";
/// Each of these two is a line of NDJSON.
std::string skip_text(const Skip& skip);
std::string skip_warning_text();
/// `skips` are the objects that `search` has given so far, with commas between them.
std::string skip_page_text(std::string_view skips, SkipSearch& search);

}  // namespace bloomgauge
