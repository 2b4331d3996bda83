#pragma once

#include <string>
#include <string_view>

#include "server/transport/allowance.h"

namespace bloomgauge {

/// At the fastest level: a scrape shrinks twentyfold even so.
std::string gzip(std::string_view bytes);

/// Stops at the body limit, and charges `memory` as the output grows. The result is padded as a
/// body must be.
std::string gunzip(std::string_view bytes, Allowance& memory);

}  // namespace bloomgauge
