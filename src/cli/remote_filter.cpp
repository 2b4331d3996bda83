#include "cli/remote_filter.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/key_lines.h"
#include "base/text.h"
#include "structure/settings.h"

namespace bloomgauge {

using namespace std::chrono_literals;

RemoteFilter::RemoteFilter(const ClientOptions& options, std::string name, unsigned retries)
    : server_(options.server), name_(std::move(name)), retries_(retries), client_(options) {
  validate_name(name_);
}

/// Only a 503 is retried. After a lost reply, a second add could count a key twice.
std::string RemoteFilter::post(std::string_view action, std::string_view lines) {
  const std::string target = fmt::format("/v1/filters/{}/{}", name_, action);
  // The server drops a byte-order mark from the start of a body. Sending one keeps it from taking
  // a key's own first bytes for one.
  const std::string body = std::string(kBom).append(lines);
  auto pause = 250ms;
  for (unsigned attempt = 0;; ++attempt) {
    try {
      std::string answers = client_.post_lines(target, body);
      if (count_byte(answers, '\n') != count_byte(lines, '\n'))
        throw Error(Fault::Invalid, "{} does not answer as bloomgauge does", server_);
      return answers;
    } catch (const Error& error) {
      if (error.fault() != Fault::Unavailable || attempt == retries_) throw;
    }
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, 4000ms);
  }
}

}  // namespace bloomgauge
