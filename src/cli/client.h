#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/clock.h"
#include "base/error.h"
#include "cli/serve.h"

namespace httplib {
class Client;
}

namespace bloomgauge {

/// The flags of every command that talks to a server. Empty is not given.
struct ClientOptions {
  std::string server = kDefaultAddress;
  std::string token_file;
  std::string ca_file;
  std::string timeout;
};

/// What --server names.
struct ServerAddress {
  /// A name, an IP address without brackets, or the path of a Unix socket.
  std::string host;
  uint16_t port = 0;
  bool is_tls = false;
  bool is_unix = false;

  /// Throws if it is malformed.
  static ServerAddress of(const ClientOptions& options);
  /// HOST:PORT, as in a URL.
  std::string authority() const;
};

// The ways in which a request to `server` can fail.
Error cannot_connect(const std::string& server);
Error untrusted(const std::string& server);
Error no_reply(const std::string& server);
Error refusal(const std::string& server, int status, const std::string& body);

/// `target` with each parameter that is not empty.
std::string with_query(std::string target, const std::map<std::string, std::string>& parameters);

/// Takes the next piece of a reply's body.
using Receive = std::function<void(std::string_view bytes)>;

/// One connection to a server, for one thread at a time.
///
/// A request returns the body of a 200. Otherwise it throws an Error whose fault is Unavailable
/// for a 503, and TimedOut if no reply came, so that the request may or may not have been applied.
class Client {
 public:
  explicit Client(const ClientOptions& options);
  ~Client();

  std::string get(const std::string& target);
  /// Asks for NDJSON, and hands it on as it comes.
  void get_lines(const std::string& target, const Receive& receive);
  std::string post_lines(const std::string& target, const std::string& lines);

 private:
  std::string server_;
  std::unique_ptr<httplib::Client> http_;
};

/// A server's text without the control characters that a terminal would obey.
std::string without_controls(std::string text);

}  // namespace bloomgauge
