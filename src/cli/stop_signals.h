#pragma once

#include <functional>
#include <memory>

#include "base/finally.h"

namespace bloomgauge {

/// Ends the process as that signal does by default, so that a shell knows why.
[[noreturn]] void die_of(int signal);

/// While it lives, SIGINT, SIGTERM and SIGHUP call `clean_up` on another thread, and then end the
/// process. A closed pipe or a file-size limit becomes an error of the write. Make it before any
/// other thread, and only once.
class StopSignals {
 public:
  explicit StopSignals(std::function<void()> clean_up);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  /// Calls `clean_up` too.
  ~StopSignals();

  /// While the result lives, a signal waits, though for two seconds at most.
  [[nodiscard]] auto defer() {
    take_turn();
    return Finally([this] { end_turn(); });
  }

 private:
  struct Shared;

  void take_turn();
  void end_turn();

  std::shared_ptr<Shared> shared_;
};

}  // namespace bloomgauge
