#pragma once

#include <cstdint>

namespace bloomgauge {

/// What the standard process_* metrics report.
struct ProcessStatus {
  double cpu_seconds = 0;
  uint64_t resident_bytes = 0;
  uint64_t virtual_bytes = 0;
  uint64_t open_descriptors = 0;
  uint64_t most_descriptors = 0;
  double start_time_seconds = 0;
};

ProcessStatus read_process_status();

}  // namespace bloomgauge
