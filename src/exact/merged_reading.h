#pragma once

#include <memory>
#include <vector>

#include "exact/entry.h"

namespace bloomgauge::exact {

/// One reading of several, which are given oldest first. Where they share a key, the newest wins.
/// With `drops_removed`, the entries of removed keys are then left out.
std::unique_ptr<Reading> merge(std::vector<std::unique_ptr<Reading>> readings, bool drops_removed);

}  // namespace bloomgauge::exact
