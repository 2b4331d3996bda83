#pragma once

#include <string>

#include "cli/client.h"

namespace bloomgauge {

struct LoadOptions {
  ClientOptions client{.timeout = "60s"};
  std::string path;
  std::string filter;
  unsigned retries = 5;
};

/// Adds each line of a file to a filter, in order, and prints a summary. What it throws says how
/// many lines were loaded.
void load(const LoadOptions& options);

}  // namespace bloomgauge
