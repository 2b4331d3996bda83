#pragma once

#include <string>
#include <string_view>

#include "cli/client.h"

namespace bloomgauge {

/// A filter of a server. Each call takes keys as lines that end in LF, and returns a line for
/// each: 1 for seen, 0 for unseen, or nothing for a blank line. It throws as Client does.
class RemoteFilter {
 public:
  /// A 503 is tried again `retries` times.
  RemoteFilter(const ClientOptions& options, std::string name, unsigned retries);

  std::string check(std::string_view lines) { return post("check", lines); }
  /// Its "seen" answers stay out of the skip log, since nothing is skipped on them.
  std::string add(std::string_view lines) { return post("add?skip_log=off", lines); }

 private:
  std::string post(std::string_view action, std::string_view lines);

  std::string server_;
  std::string name_;
  unsigned retries_;
  Client client_;
};

}  // namespace bloomgauge
