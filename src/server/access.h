#pragma once

#include <string>

#include "server/transport/request.h"

namespace bloomgauge {

/// What a route lets its caller do.
enum class Access {
  Probe,   ///< Health. Needs no token.
  Static,  ///< The same for everyone. Needs no token.
  Scrape,  ///< Needs none on the monitoring listener.
  Read,
  Write,
};

/// Empty if there is none. With neither, no token is asked for.
struct Tokens {
  std::string write;
  std::string read;
};

/// The token in a file, as an editor or `echo` saves it. An error never shows the contents.
std::string read_token_file(const std::string& path);

/// Throws unless the request may do what the route does.
void authorize(const Request& request, Access access, const Tokens& tokens);

}  // namespace bloomgauge
