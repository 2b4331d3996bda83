#pragma once

#include "server/transport/request.h"

namespace bloomgauge {

std::string_view reason_phrase(int status);

/// The value of the Connection header, or nothing if the client assumes the right thing.
std::string_view connection_header(const Head& head, bool keep_alive);

/// The bytes of the HTTP response to the request with this head.
std::string format_response(const Head& head, bool keep_alive, const Reply& reply);

}  // namespace bloomgauge
