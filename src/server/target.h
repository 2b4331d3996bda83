#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bloomgauge {

/// A request's path, cut at its raw slashes so that %2F stays inside a key. A part that is not
/// there is empty.
struct Path {
  std::string_view collection;  ///< "filters" in /v1/filters/a/keys/b, or all of "/metrics".
  std::string_view name;
  std::string_view action;
  std::string_view key;  ///< All that follows the action, slashes included.
  bool has_key = false;
  /// A slash follows the collection or the name, and no action does.
  bool has_stray_slash = false;
  std::string_view query;

  static Path of(std::string_view target);
};

/// The decoded parameters of a query string.
class Query {
 public:
  /// Throws on a parameter that is repeated or is not among the space-separated `known`.
  Query(std::string_view text, std::string_view known);

  std::optional<std::string_view> get(std::string_view name) const;
  /// False if it is absent. Throws unless it is true or false.
  bool flag(std::string_view name) const;
  /// Whether it is present. Throws unless it is `only_value`.
  bool is(std::string_view name, std::string_view only_value) const;

 private:
  std::vector<std::pair<std::string, std::string>> parameters_;
};

/// Throws on a path with a stray slash. Clients and proxies turn …/{name}/keys/.. into …/{name}/,
/// so a request for one key would otherwise act on the whole filter.
void refuse_stray_slash(const Path& path);

/// The key of …/keys/K or …/keys?key=K, decoded and within the limits. Empty on other routes.
std::string key_of(const Path& path, const Query& query);

}  // namespace bloomgauge
