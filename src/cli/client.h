#pragma once

#include <memory>
#include <string>

#include "base/clock.h"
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

/// One connection to a server, for one thread at a time.
///
/// A request returns the body of a 200. Otherwise it throws an Error whose fault is Unavailable
/// for a 503, and TimedOut if no reply came, so that the request may or may not have been applied.
class Client {
 public:
  explicit Client(const ClientOptions& options);
  ~Client();

  std::string get(const std::string& target);
  std::string post_lines(const std::string& target, const std::string& lines);

 private:
  std::string server_;
  std::unique_ptr<httplib::Client> http_;
};

/// A server's text without the control characters that a terminal would obey.
std::string printable(std::string text);

}  // namespace bloomgauge
