#pragma once

#include <string>

namespace bloomgauge {

struct PlanOptions {
  double capacity = 0;
  double fp_rate = 0;  ///< Zero if not given.
  bool removal = false;
  bool unknown_size = false;
  bool no_false_positives = false;
};

/// Which structure suits, what it takes, and how it behaves when overloaded. The figures come
/// from the same sizing and policy as the server's.
std::string plan(const PlanOptions& options);

}  // namespace bloomgauge
