#pragma once

#include <functional>
#include <string>

#include "http/service.h"

namespace bloomgauge {

/// Runs one request through cpp-httplib, which calls `handle` and appends the response to `out`.
/// `handle` may still clear `keep_alive`. What it throws comes back to the caller, with nothing
/// appended. Returns the reply's stream, if it has one: that is to be sent in chunks, or to an
/// HTTP/1.0 client until closing.
std::function<bool(std::string&)> respond(const Head& head, const bool& keep_alive,
                                          const std::function<Reply()>& handle, std::string& out);

}  // namespace bloomgauge
