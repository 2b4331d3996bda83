#include "cli/progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <utility>

namespace bloomgauge {
namespace {

void draw(const std::string& text) { std::fprintf(stderr, "\r%s\x1b[K", text.c_str()); }

}  // namespace

ProgressBar::ProgressBar(uint64_t size) : size_(size), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(uint64_t done, std::string_view text) {
  constexpr uint64_t kWidth = 30;
  if (!is_terminal_) return;
  std::string bar;
  if (size_ != 0) {
    done = std::min(done, size_);
    bar = fmt::format("[{:<{}}] {:>3}%  ", std::string(done * kWidth / size_, '#'), kWidth,
                      done * 100 / size_);
  }
  draw(bar.append(text));
  is_shown_ = true;
}

void ProgressBar::erase() {
  if (std::exchange(is_shown_, false)) draw("");
}

}  // namespace bloomgauge
