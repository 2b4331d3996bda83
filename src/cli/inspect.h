#pragma once

#include <string>

namespace bloomgauge {

/// Reads an export, a data file or a whole data directory without changing it, and prints a line
/// of JSON for each filter and cache. Returns whether all of them are sound.
bool inspect(const std::string& path);

}  // namespace bloomgauge
