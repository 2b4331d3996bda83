#pragma once

#include <string>

#include "catalog/catalog.h"
#include "server/transport/allowance.h"

namespace bloomgauge {

/// Runs a script of INIT, PUT_CACHE, GET, INVALIDATE, REBUILD, FILL and STATS lines on the cache
/// `name`, and returns a line for each. A line that fails gives ERR, and the rest still run.
/// Throws, with nothing run, if there is no such cache and the script does not begin with INIT.
std::string run_commands(Catalog& catalog, const std::string& name, std::string_view script,
                         Allowance& memory);

}  // namespace bloomgauge
