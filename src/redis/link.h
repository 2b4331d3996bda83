#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "base/log.h"

namespace bloomgauge::redis {

/// What came of the store going back in time, for one filter or cache.
enum class Rollback : uint8_t {
  Restored,     ///< This sidecar put back what it held.
  Unconfirmed,  ///< Requests were answered before every sidecar had checked the log.
  Lost,         ///< Writes are missing, and no running sidecar holds them.
};
constexpr auto names_of(Rollback /*any*/) { return std::array{"restored", "unconfirmed", "lost"}; }

/// Counts and logs them. Thread-safe.
class Rollbacks {
 public:
  using Counts = std::array<uint64_t, 3>;

  explicit Rollbacks(std::string source) : source_(std::move(source)) {}

  void note(Rollback outcome, std::string_view name) {
    const auto index = static_cast<size_t>(outcome);
    ++counts_[index];
    log::warning("store_went_back",
                 {{"source", source_}, {"filter", name}, {"outcome", names_of(outcome)[index]}});
  }
  Counts counts() const { return {counts_[0], counts_[1], counts_[2]}; }

 private:
  const std::string source_;
  std::array<std::atomic<uint64_t>, 3> counts_{};
};

/// How one configured server is doing.
struct SourceStatus {
  std::string source;
  std::string_view role;  ///< "watch" or "store".
  bool up = false;
  /// For a watched one: whether it has more filters than may be watched.
  std::optional<bool> over_limit;
  /// For the store.
  std::optional<Rollbacks::Counts> rollbacks;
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
