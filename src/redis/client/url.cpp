#include "redis/client/url.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace bloomgauge::redis {

std::string Endpoint::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

Url Url::parse(std::string_view text, std::string_view flag) {
  const auto require = [flag](bool sound, std::string_view fault) {
    if (sound) return;
    throw Error(Fault::Invalid,
                "{} has {}; give redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or "
                "redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT]/MASTER, with rediss "
                "for TLS, and write a comma or % in a password as %2C or %25",
                flag, fault);
  };
  Url url{.tls = text.starts_with("rediss")};
  const std::string scheme = url.tls ? "rediss" : "redis";
  const bool uses_sentinel = text.starts_with(scheme + "+sentinel://");
  require(uses_sentinel || text.starts_with(scheme + "://"), "another scheme, or none");
  if (uses_sentinel) url.endpoint.port = 26379;
  text.remove_prefix(text.find("//") + 2);

  if (const size_t at = text.rfind('@'); at != std::string_view::npos) {
    std::string_view credentials = text.substr(0, at);
    text.remove_prefix(at + 1);
    require(credentials.find(':') != std::string_view::npos, "no colon before its password");
    try {
      url.user = percent_decode(take_until(credentials, ':'), false);
      url.password = percent_decode(credentials, false);
    } catch (const Error&) {
      require(false, "a % that two hex digits do not follow");
    }
  }

  std::string_view address = take_until(text, '/');
  const bool bracketed = address.starts_with('[');
  if (bracketed) {
    url.endpoint.host = take_until(address, ']').substr(1);
    require(take_until(address, ':').empty(), "no valid host");
  } else {
    url.endpoint.host = take_until(address, ':');
  }
  const std::string& host = url.endpoint.host;
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || c == ':';
  };
  require(!host.empty() && std::all_of(host.begin(), host.end(), allowed), "no valid host");
  if (!address.empty()) url.endpoint.port = parse_number<uint16_t>(address).value_or(0);
  require(url.endpoint.port != 0, "a port that is not from 1 to 65535");
  if (uses_sentinel) {
    const auto is_plain = [](unsigned char c) { return std::isgraph(c) != 0 && c != '/'; };
    require(!text.empty() && std::all_of(text.begin(), text.end(), is_plain),
            "a path that is not the name of a master");
    url.master_name = text;
    return url;
  }
  const auto database = parse_number<uint32_t>(text);
  require(database || text.empty(), "a path that is not a database number");
  url.database = database.value_or(0);
  return url;
}

std::string Url::source() const {
  if (uses_sentinel()) return fmt::format("{}/{}", endpoint.text(), master_name);
  return database == 0 ? endpoint.text() : fmt::format("{}/{}", endpoint.text(), database);
}

void hide_credentials(std::span<char*> arguments) {
  for (char* argument : arguments) {
    const std::string_view text = argument;
    const size_t scheme = text.find("://");
    const size_t at = text.rfind('@');
    if (at != std::string_view::npos && scheme < at) {
      std::fill(argument + scheme + 3, argument + at, '*');
    }
  }
}

}  // namespace bloomgauge::redis
