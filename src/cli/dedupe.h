#pragma once

#include <string>
#include <vector>

#include "cli/client.h"

namespace bloomgauge {

/// Empty is not given.
struct DedupeOptions {
  std::vector<std::string> paths{"-"};
  std::string field;
  bool csv = false;
  std::string state;
  std::string fp_rate;
  std::string max_memory;
  std::string filter;
  ClientOptions client{.timeout = "60s"};
};

/// Prints each record of the files the first time that its key comes. When it throws for a record,
/// all before that one have been dealt with. A signal or a closed pipe ends the process, once its
/// temporary files are removed.
void dedupe(const DedupeOptions& options);

}  // namespace bloomgauge
