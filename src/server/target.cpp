#include "server/target.h"

#include "base/error.h"
#include "base/text.h"
#include "server/keys/batch.h"

namespace bloomgauge {
namespace {

bool has_word(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    if (take_until(words, ' ') == word) return true;
  }
  return false;
}

}  // namespace

Path Path::of(std::string_view target) {
  Path path;
  std::string_view rest = take_until(target, '?');
  path.query = target;
  if (rest.starts_with("http://") || rest.starts_with("https://")) {  // As sent to a proxy.
    const size_t start = rest.find('/', rest.find("//") + 2);
    rest = start == std::string_view::npos ? "/" : rest.substr(start);
  }
  if (!rest.starts_with("/v1/")) {
    path.collection = rest;
    return path;
  }
  rest.remove_prefix(4);
  const bool ends_in_slash = rest.ends_with('/');
  path.collection = take_until(rest, '/');
  path.name = take_until(rest, '/');
  path.action = take_until(rest, '/');
  path.key = rest;
  path.has_key = !rest.empty() || (path.action == "keys" && ends_in_slash);
  path.has_stray_slash = path.action.empty() && ends_in_slash;
  return path;
}

Query::Query(std::string_view text, std::string_view known) {
  while (!text.empty()) {
    std::string_view value = take_until(text, '&');
    if (value.empty()) continue;
    std::string name = percent_decode(take_until(value, '='), true);
    if (!has_word(known, name)) {
      const std::string_view none = name == "ttl" ? "none, so give each entry its own ttl"
                                                  : "none, so write a ? in a key as %3F";
      throw Error(Fault::Invalid, "unknown query parameter {}; this route takes {}", quote(name),
                  known.empty() ? none : known);
    }
    if (get(name)) throw Error(Fault::Invalid, "the query parameter {} is given twice", name);
    parameters_.emplace_back(std::move(name), percent_decode(value, true));
  }
}

std::optional<std::string_view> Query::get(std::string_view name) const {
  for (const auto& parameter : parameters_) {
    if (parameter.first == name) return parameter.second;
  }
  return std::nullopt;
}

bool Query::flag(std::string_view name) const {
  const std::string_view value = get(name).value_or("false");
  if (equals_ignoring_case(value, "true")) return true;
  if (equals_ignoring_case(value, "false")) return false;
  throw Error(Fault::Invalid, "{} must be true or false; got {}", name, quote(value));
}

bool Query::is(std::string_view name, std::string_view only_value) const {
  const auto value = get(name);
  if (value && *value != only_value) {
    throw Error(Fault::Invalid, "{} can only be {}; got {}", name, only_value, quote(*value));
  }
  return value.has_value();
}

void refuse_stray_slash(const Path& path) {
  if (!path.has_stray_slash) return;
  throw Error(Fault::Invalid,
              "the path ends in a slash, which is what clients make of a key such as \"..\"; send "
              "the key as .../keys?key=K, or drop the slash to name the whole filter or cache");
}

std::string key_of(const Path& path, const Query& query) {
  if (path.action != "keys") return {};
  std::string key =
      path.has_key ? percent_decode(path.key, false) : std::string(query.get("key").value_or(""));
  if (key.empty()) {
    throw Error(Fault::Invalid,
                "the key is empty or missing; give it as .../keys/K, or as .../keys?key=K if a "
                "client would rewrite it, as it does \".\"");
  }
  require_key(key, "the key in the URL", 0);
  return key;
}

}  // namespace bloomgauge
