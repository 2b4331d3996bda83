#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <string_view>

namespace bloomgauge {

/// Counts HTTP requests without a lock. prometheus-cpp's own histogram takes one.
class RequestMeter {
 public:
  static constexpr std::array kBucketSeconds{1e-5,  1e-4, 2.5e-4, 1e-3, 2.5e-3, 0.01,
                                             0.025, 0.1,  0.25,   1.0,  10.0};

  struct Route {
    std::string_view method;
    std::string_view pattern;
    std::array<std::atomic<uint64_t>, kBucketSeconds.size() + 1> buckets{};
    std::atomic<uint64_t> nanoseconds{0};

    void observe(std::chrono::nanoseconds took) {
      const double seconds = std::chrono::duration<double>(took).count();
      const auto* bound = std::lower_bound(kBucketSeconds.begin(), kBucketSeconds.end(), seconds);
      buckets[static_cast<size_t>(bound - kBucketSeconds.begin())].fetch_add(
          1, std::memory_order_relaxed);
      nanoseconds.fetch_add(static_cast<uint64_t>(took.count()), std::memory_order_relaxed);
    }
  };

  void count_response(int status) {
    responses.at(static_cast<size_t>(status / 100)).fetch_add(1, std::memory_order_relaxed);
  }

  /// Filled before the first request.
  std::deque<Route> routes;
  /// By the status code's first digit.
  std::array<std::atomic<uint64_t>, 6> responses{};
  std::atomic<uint64_t> connections{0};
};

}  // namespace bloomgauge
