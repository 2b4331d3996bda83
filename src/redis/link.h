#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "base/log.h"

namespace bloomgauge::redis {

/// How one configured server is doing.
struct SourceStatus {
  std::string source;
  std::string_view role;  ///< "watch" or "store".
  bool up = false;
  /// For a watched one: whether it has more filters than may be watched.
  std::optional<bool> over_limit;
};

/// Whether a server answers, with a line in the log at each change. One thread reports to it.
class Link {
 public:
  Link(std::string source, std::string_view role) : source_(std::move(source)), role_(role) {}

  void succeeded() {
    if (!up_.exchange(true)) log::info("source_up", {{"source", source_}, {"role", role_}});
    failure_.clear();
  }
  void failed(std::string_view reason) {
    if (failure_ != reason) {
      log::warning("source_down", {{"source", source_}, {"role", role_}, {"reason", reason}});
    }
    failure_ = reason;
    up_ = false;
  }
  SourceStatus status() const { return {source_, role_, up_}; }

 private:
  const std::string source_;
  const std::string_view role_;
  std::atomic<bool> up_{false};
  std::string failure_;
};

}  // namespace bloomgauge::redis
