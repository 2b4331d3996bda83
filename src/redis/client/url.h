#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

namespace bloomgauge::redis {

struct Endpoint {
  std::string host;
  uint16_t port = 6379;

  bool operator==(const Endpoint&) const = default;
  bool operator<(const Endpoint& other) const {
    return std::tie(host, port) < std::tie(other.host, other.port);
  }
  /// HOST:PORT, with an IPv6 address in brackets.
  std::string text() const;
};

/// redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or
/// redis[s]+sentinel://[[USER]:PASSWORD@]HOST[:PORT]/MASTER, where the address is a Sentinel's.
struct Url {
  Endpoint endpoint;
  bool tls = false;
  std::string user;
  std::string password;
  uint32_t database = 0;
  std::string master_name;  ///< What the Sentinels call the master. Empty without Sentinel.

  bool uses_sentinel() const { return !master_name.empty(); }
  /// Throws an Error that names `flag` and never repeats the text, which may hold a password.
  static Url parse(std::string_view text, std::string_view flag);
  /// The value of the label `source`: the address, then the master's name or a database other than
  /// 0. A failover does not change it.
  std::string source() const;
};

/// Overwrites the credentials of any URL in a program's arguments, which `ps` shows to everyone.
void hide_credentials(std::span<char*> arguments);

}  // namespace bloomgauge::redis
