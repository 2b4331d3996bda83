#pragma once

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"

namespace bloomgauge {

/// Each target defines this. Anything that it lets escape is a finding.
void fuzz(std::string_view input);

inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "It does not hold that %s\n", property);
  std::abort();
}

/// What `read` returns, or nothing if it refuses its input as the user's fault.
template <class Read>
auto unless_refused(Read read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error& error) {
    require(error.fault() != Fault::Internal, "bad input is the client's fault");
    return std::nullopt;
  }
}

class StoppedClock final : public Clock {
 public:
  Millis now() const override { return 1'800'000'000'000; }
};

}  // namespace bloomgauge

// NOLINTNEXTLINE(misc-definitions-in-headers,readability-identifier-naming): libFuzzer's entry.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  bloomgauge::log::set_lowest_level(bloomgauge::log::Level::Off);
  bloomgauge::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
