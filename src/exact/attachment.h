#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "exact/run_file.h"

namespace bloomgauge::exact {

/// A run that a snapshot lists in place of its keys.
struct Attachment {
  std::shared_ptr<RunFile> file;
  /// Waits until the run has been written and synced, or throws.
  std::function<void()> make_durable;
};
using Attachments = std::vector<Attachment>;

}  // namespace bloomgauge::exact
