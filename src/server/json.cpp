#include "server/json.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "redis/source_health.h"
#include "server/target.h"
#include "server/transport/limits.h"

namespace bloomgauge {
namespace {

constexpr double kDefaultCacheFpRate = 0.01;

std::string shown(const Json& value) {
  constexpr size_t kLongest = 60;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

[[noreturn]] void refuse(std::string_view field, std::string_view form, const Json& value) {
  throw Error(Fault::Invalid, "{} must be {}; got {}", field, form, shown(value));
}

/// 1e6 is a whole number too. The library's own conversion would take -1 and 1.9.
std::optional<uint64_t> whole_number(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  const double number = value.is_number_float() ? value.get<double>() : -1;
  if (number < 0 || number > 0x1p53 || number != std::floor(number)) return std::nullopt;
  return static_cast<uint64_t>(number);
}

uint64_t read_capacity(const Json& value) {
  const auto capacity = whole_number(value);
  if (!capacity) refuse("capacity", "a whole number from 1 to 1e12", value);
  return *capacity;
}

template <class Enum>
Enum read_enum(std::string_view field, const Json& value) {
  const auto names = names_of(Enum{});
  if (value.is_null()) return Enum{};
  for (size_t i = 0; i < names.size(); ++i) {
    if (value == names[i]) return static_cast<Enum>(i);
  }
  refuse(field, fmt::format("one of {}", fmt::join(names, ", ")), value);
}

Millis read_duration(std::string_view field, const Json& value) {
  if (value.is_null() || value == "none") return 0;
  if (!value.is_string())
    refuse(field, R"(a duration with its unit, such as "90s", "24h" or "7d")", value);
  return parse_duration(value.get<std::string>(), field);
}

void read_seed(const Json& value, Settings& settings) {
  const auto number = value.is_null() ? kDefaultSeed : whole_number(value);
  if (!number && value != "random")
    refuse("seed", R"(a whole number from 0 to 2^64 - 1, or "random")", value);
  settings.random_seed = !number;
  settings.seed = number.value_or(settings.seed);
}

uint64_t read_max_bytes(const Json& value) {
  if (value.is_null()) return 0;
  if (value.is_string()) return parse_size(value.get<std::string>(), "max_bytes");
  const uint64_t bytes = whole_number(value).value_or(0);
  if (bytes == 0)
    refuse("max_bytes", R"(a number of bytes from 1, or a size such as "512MiB")", value);
  return bytes;
}

double read_fp_rate(const Json& value, Type type) {
  if (value.is_null() && type == Type::Cache) return kDefaultCacheFpRate;
  if (!value.is_number())
    refuse("fp_rate", "a number at least 1e-12 and below 1, such as 0.01 for 1%", value);
  return value.get<double>();
}

void apply_field(const std::string& field, const Json& value, Settings& settings) {
  const bool is_filter = settings.type == Type::Filter;
  if (field == "capacity") {
    settings.capacity = read_capacity(value);
  } else if (field == "fp_rate") {
    settings.fp_rate = read_fp_rate(value, settings.type);
  } else if (field == "kind") {
    settings.kind = read_enum<Kind>(field, value);
  } else if (field == "when_full") {
    settings.when_full = read_enum<WhenFull>(field, value);
  } else if (field == "seed") {
    read_seed(value, settings);
  } else if (field == "shared") {
    if (!value.is_boolean() && !value.is_null()) refuse(field, "true or false", value);
    settings.shared = value == true;
  } else if (field == "window" && is_filter) {
    settings.window = read_duration(field, value);
  } else if (field == "skip_log" && is_filter) {
    settings.skip_log = read_enum<SkipLogging>(field, value);
  } else if (field == "ttl" && !is_filter) {
    settings.ttl = read_duration(field, value);
  } else if (field == "max_bytes" && !is_filter) {
    settings.max_bytes = read_max_bytes(value);
  } else {
    throw Error(Fault::Invalid,
                "unknown field {}; a {} takes capacity, fp_rate, kind, when_full, seed, shared, {}",
                quote(field), name_of(settings.type),
                is_filter ? "window and skip_log" : "ttl and max_bytes");
  }
}

void apply_field(const std::string& field, const Json& value, Report& report) {
  constexpr std::array kCounts{std::pair{"m", &Report::m},
                               std::pair{"k", &Report::k},
                               std::pair{"n", &Report::n},
                               std::pair{"bits_set", &Report::bits_set},
                               std::pair{"false_positives", &Report::false_positives},
                               std::pair{"true_negatives", &Report::true_negatives}};
  for (const auto& [name, count] : kCounts) {
    if (field != name) continue;
    report.*count = whole_number(value);
    if (!(report.*count) && !value.is_null()) refuse(field, "a whole number from 0", value);
    return;
  }
  if (field == "capacity") {
    report.capacity = read_capacity(value);
  } else if (field == "fp_rate") {
    report.fp_rate = read_fp_rate(value, Type::Filter);
  } else if (field == "when_full") {
    if (!value.is_null()) report.when_full = read_enum<WhenFull>(field, value);
  } else if (field == "estimated_fp_rate") {
    if (!value.is_number() && !value.is_null()) refuse(field, "a number from 0 to 1", value);
    if (value.is_number()) report.estimated_fp_rate = value.get<double>();
  } else {
    throw Error(Fault::Invalid,
                "unknown field {}; a report takes capacity, fp_rate, when_full, m, k, n, bits_set, "
                "estimated_fp_rate, false_positives and true_negatives",
                quote(field));
  }
}

Json parse_body(std::string_view body) {
  require_settings_size(body.size());
  return trim(body).empty() ? Json::object() : parse_json_object(body, "the body");
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json duration_or_null(Millis duration) {
  return duration != 0 ? Json(format_duration(duration)) : Json();
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

void add_assessment(Json& json, const Assessment& assessment, const std::vector<Remedy>& remedies) {
  json["health"] = name_of(assessment.health);
  json["advice"] = assessment.advice;
  Json& list = json["remedies"] = Json::array();
  for (const Remedy& remedy : remedies) {
    list.push_back({{"action", remedy.action},
                    {"forgets", text_or_null(remedy.forgets)},
                    {"command", text_or_null(remedy.command)}});
  }
}

Json to_json(const Skip& skip) {
  Json json{{"time", format_time(skip.time)},
            {"digest", fmt::format("{:016x}", skip.digest)},
            {"estimated_fp_rate", skip.estimated_fp_rate},
            {"verdict", name_of(skip.verdict)}};
  if (skip.key && is_utf8(*skip.key)) json["key"] = *skip.key;
  if (skip.key && !is_utf8(*skip.key)) json["key_base64"] = to_base64(*skip.key);
  if (!skip.context.empty()) json["context"] = skip.context;
  if (!skip.traceparent.empty()) json["traceparent"] = skip.traceparent;
  return json;
}

}  // namespace

Json parse_json_object(std::string_view text, std::string_view subject) {
  text = without_bom(text, subject);
  std::vector<std::set<std::string>> open_objects;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (static_cast<size_t>(depth) > limits::kJsonDepth) {
      throw Error(Fault::Invalid, "{} is nested past the depth limit of {}", subject,
                  limits::kJsonDepth);
    }
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key &&
        !open_objects.back().insert(parsed.get<std::string>()).second) {
      throw Error(Fault::Invalid, "{} gives {} twice", subject, shown(parsed));
    }
    return true;
  };
  Json json;
  try {
    json = Json::parse(text, check, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    std::string_view reason = error.what();
    take_until(reason, ' ');  // The library's own code for it.
    reason = reason.substr(0, std::min<size_t>(reason.find("; last read"), 300));
    throw Error(Fault::Invalid, "{} is not valid JSON: {}", subject, reason);
  }
  if (!json.is_object())
    throw Error(Fault::Invalid, "{} must be a JSON object; got {}", subject, shown(json));
  return json;
}

std::string to_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

void apply_fields(const Json& fields, Settings& settings) {
  if (!fields.is_object()) refuse("settings", "a JSON object", fields);
  for (const auto& field : fields.items()) apply_field(field.key(), field.value(), settings);
}

Settings settings_from(const Json& fields, Type type) {
  Settings settings{.type = type, .fp_rate = kDefaultCacheFpRate};
  apply_fields(fields, settings);
  if (type == Type::Filter && !fields.contains("fp_rate")) {
    if (fields.contains("kind") && settings.kind != Kind::Exact) {
      throw Error(
          Fault::Invalid,
          "fp_rate is required for kind {}: it is the share of new work that will be wrongly "
          "skipped, such as 0.001, and at least 1e-12 and below 1",
          name_of(settings.kind));
    }
    if (settings.when_full == WhenFull::Saturate) {
      throw Error(Fault::Invalid, "fp_rate is required for when_full saturate, such as 0.001");
    }
    settings.kind = Kind::Exact;
    settings.fp_rate = kLowestFpRate;
  }
  if (settings.is_exact_filter()) {
    if (!fields.contains("capacity")) settings.capacity = kMostCapacity;
    if (!fields.contains("seed")) settings.random_seed = true;
  } else if (!fields.contains("capacity")) {
    throw Error(
        Fault::Invalid,
        R"(capacity is required: the keys to expect, as in {{"capacity":1e6,"fp_rate":0.01}})");
  }
  settings.validate();
  return settings;
}

Json to_json(const Settings& settings) {
  Json json{{"capacity", settings.capacity},
            {"fp_rate", settings.fp_rate != 0 ? Json(settings.fp_rate) : Json()},
            {"kind", name_of(settings.kind)},
            {"when_full", name_of(settings.when_full)},
            {"seed", settings.random_seed ? Json("random") : Json(settings.seed)},
            {"shared", settings.shared}};
  if (!settings.has_capacity()) json.erase("capacity");
  if (!settings.has_fp_rate()) json.erase("fp_rate");
  if (settings.type == Type::Filter) {
    json["window"] = duration_or_null(settings.window);
    json["skip_log"] = name_of(settings.skip_log);
  } else {
    json["ttl"] = duration_or_null(settings.ttl);
    json["max_bytes"] = settings.max_bytes != 0 ? Json(settings.max_bytes) : Json();
  }
  return json;
}

Json to_json(const Status& status, const Contact& contact) {
  const Assessment assessment = assess(status);
  Json json{{"name", status.name}, {"source", status.listed_source()}};
  add_assessment(json, assessment, remedies_for(status, assessment.cure, contact));
  if (!status.unavailable.empty()) {
    json["unavailable"] = true;
    return json;
  }
  json["settings"] = to_json(status.settings);
  if (status.is_watched()) {
    for (const char* unknown : {"seed", "skip_log"}) json["settings"].erase(unknown);
  }
  json["n"] = status.is_n_known ? Json(status.n) : Json();
  json["capacity"] = status.capacity;
  json["saturation"] = status.is_n_known ? Json(status.saturation()) : Json();
  json["fill"] = or_null(status.fill);
  json["target_fp_rate"] = or_null(status.target_fp_rate);
  json["estimated_fp_rate"] = or_null(status.estimated_fp_rate);
  json["measured_fp_rate"] = status.measured ? Json(status.measured->rate) : Json();
  json["measured_fp_interval"] = nullptr;
  if (const auto& measured = status.measured) {
    json["measured_fp_interval"] = {{"low", measured->low},
                                    {"high", measured->high},
                                    {"confidence", 0.95},
                                    {"false_positives", measured->false_positives},
                                    {"true_negatives", measured->true_negatives}};
  }
  json["distinct_keys"] = or_null(status.distinct_keys);
  json["expected_wrong_skips"] = or_null(status.expected_wrong_skips);
  json["m"] = or_null(status.m);
  json["k"] = or_null(status.k);
  json["generations"] = status.generations;
  json["memory_bytes"] = status.is_memory_known() ? Json(status.memory_bytes) : Json();
  if (status.report_age) json["report_age_seconds"] = to_seconds(*status.report_age);
  if (status.claims) json["claims"] = *status.claims;
  if (status.retention) json["retention_seconds"] = to_seconds(*status.retention);
  if (const auto& cache = status.cache) {
    json["entries"] = cache->entries;
    json["stale_keys"] = status.n - std::min(status.n, cache->entries);
    json["content_bytes"] = cache->bytes;
  }
  if (const CacheStats* stats = status.stats()) {
    json["hits"] = stats->hits;
    json["bloom_misses"] = stats->bloom_misses;
    json["misses"] = stats->misses;
    json["bloom_fp"] = stats->misses;
  }
  if (const auto& guarded = status.guarded) {
    json["guard_fp_rate"] = guarded->fp_rate;
    json["disk_bytes"] = guarded->disk_bytes;
  }
  return json;
}

void require_settings_size(uint64_t size) {
  if (size > limits::kSettingsBody) {
    throw Error(Fault::TooLarge, "the settings are past the limit of {}",
                format_size(limits::kSettingsBody));
  }
}

Settings parse_settings(std::string_view body, Type type) {
  return settings_from(parse_body(body), type);
}

SettingsEdit parse_settings_edit(std::string_view body) {
  return [fields = parse_body(body)](Settings& settings) { apply_fields(fields, settings); };
}

Settings parse_rebuilt_settings(const std::optional<Settings>& current, const Query& query) {
  Json fields = current ? to_json(*current) : Json::object();
  if (query.get("kind") == "exact") fields.erase("fp_rate");
  for (const char* name : {"capacity", "fp_rate", "kind", "when_full"}) {
    const auto text = query.get(name);
    if (!text) continue;
    const auto number = Json::parse(*text, nullptr, /*allow_exceptions=*/false);
    fields[name] = number.is_number() ? number : Json(std::string(*text));
  }
  if (fields.empty()) {
    throw Error(Fault::Invalid,
                "the filter could not be loaded, so its settings are not known; give capacity and "
                "fp_rate, or kind exact");
  }
  return settings_from(fields, Type::Filter);
}

std::optional<uint64_t> parse_rotate_capacity(std::string_view body) {
  const Json fields = parse_body(body);
  std::optional<uint64_t> capacity;
  for (const auto& field : fields.items()) {
    if (field.key() != "capacity") {
      throw Error(Fault::Invalid, "unknown field {}; rotate takes only capacity",
                  quote(field.key()));
    }
    capacity = read_capacity(field.value());
  }
  return capacity;
}

Report parse_report(std::string_view body) {
  const Json fields = parse_body(body);
  Report report;
  for (const auto& field : fields.items()) apply_field(field.key(), field.value(), report);
  report.validate();
  return report;
}

std::string status_text(const Status& status, const Contact& contact) {
  return to_text(to_json(status, contact));
}

std::string status_list_text(Type type, std::span<const Status> statuses, const Contact& contact) {
  std::string text = fmt::format(R"({{"{}s":[)", name_of(type));
  for (const Status& status : statuses) {
    text += status_text(status, contact);
    text.back() = ',';
  }
  if (!statuses.empty()) text.pop_back();
  return text + "]}\n";
}

std::string rotation_text(const Rotation& rotation, const Status& status, const Contact& contact) {
  Json json{{"dropped_keys", rotation.dropped_keys}, {"at_risk_keys", rotation.at_risk_keys}};
  json.update(to_json(status, contact));
  return to_text(json);
}

std::string source_list_text(std::span<const redis::SourceStatus> sources) {
  Json list = Json::array();
  for (const redis::SourceStatus& source : sources) {
    Json json{{"source", source.source}, {"role", source.role}, {"up", source.up}};
    json["age_seconds"] = source.age ? Json(to_seconds(*source.age)) : Json();
    add_assessment(json, redis::assess(source), remedies_for(source));
    list.push_back(std::move(json));
  }
  return to_text({{"sources", std::move(list)}});
}

std::string assessment_text(const Assessment& assessment) {
  Json json;
  add_assessment(json, assessment, {});
  return to_text(json);
}

std::string skip_text(const Skip& skip) { return to_text(to_json(skip)); }

std::string skip_warning_text() { return to_text({{"warning", kDamagedSkipLog}}); }

std::string skip_page_text(std::string_view skips, SkipSearch& search) {
  const auto oldest = [&](bool with_context) {
    const std::optional<Millis> time = search.oldest(with_context);
    return time ? Json(format_time(*time)) : Json();
  };
  Json rest{{"oldest", oldest(false)}, {"oldest_with_context", oldest(true)}};
  if (search.has_next()) rest["next_cursor"] = search.cursor().text();
  if (search.met_damage()) rest["warning"] = kDamagedSkipLog;
  return fmt::format(R"({{"skips":[{}],{})", skips, to_text(rest).substr(1));
}

}  // namespace bloomgauge
