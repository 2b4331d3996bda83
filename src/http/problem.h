#pragma once

#include "http/service.h"

namespace bloomgauge {

/// The RFC 9457 reply for an error.
Reply problem(const Error& error);

}  // namespace bloomgauge
