#pragma once

#include <cstdint>
#include <string_view>

namespace bloomgauge {

/// One line of standard error, if that is a terminal. It is erased on destruction.
class ProgressBar {
 public:
  /// `size` is zero if unknown, and then only the text is shown.
  explicit ProgressBar(uint64_t size);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  void show(uint64_t done, std::string_view text);
  void erase();

 private:
  const uint64_t size_;
  const bool is_terminal_;
  bool is_shown_ = false;
};

}  // namespace bloomgauge
