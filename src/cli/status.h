#pragma once

#include <array>
#include <string>

#include "cli/client.h"

namespace bloomgauge {

/// What `status` can find, from best to worst. Its exit code is the index.
constexpr std::array kFindings{"ok", "warning", "critical", "unreachable"};
constexpr int kUnreachable = 3;

struct StatusOptions {
  ClientOptions client{.timeout = "5s"};
  /// One of kFindings. If given, the exit code is 1 from that finding on, and 0 below it.
  std::string fail_on;
};

/// Prints a table of the server's filters and caches, worst first. Returns the exit code.
int print_status(const StatusOptions& options);

}  // namespace bloomgauge
