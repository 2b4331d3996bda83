#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/client.h"

namespace bloomgauge {

struct RebuildOptions {
  ClientOptions client{.timeout = "10m"};
  std::string filter;
  /// The source is one of these two.
  std::string path;
  std::vector<std::string> command;
  /// By their names in the API. Empty is not given.
  std::map<std::string, std::string> settings;
  bool shrink = false;
};

/// Rebuilds a filter from the lines of a file or of a command's output, and prints a summary.
void rebuild(const RebuildOptions& options);

}  // namespace bloomgauge
