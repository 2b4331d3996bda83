#pragma once

#include "server/transport/request.h"

namespace bloomgauge {

/// The RFC 9457 reply for an error. A refusal for size or room ends with `refusal_note`.
Reply problem(const Error& error, std::string_view refusal_note = {});

}  // namespace bloomgauge
