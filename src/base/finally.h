#pragma once

#include <utility>

namespace bloomgauge {

/// Runs a function on leaving the scope, by return or by throw.
template <class Function>
class Finally {
 public:
  explicit Finally(Function function) : function_(std::move(function)) {}
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;
  ~Finally() { function_(); }

 private:
  Function function_;
};

}  // namespace bloomgauge
