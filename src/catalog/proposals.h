#pragma once

#include <memory>

#include "catalog/operation.h"

namespace bloomgauge {

/// Makes the operation that another sidecar's `propose` wrote. It keeps views of the bytes.
std::unique_ptr<Operation> read_proposal(CommandCode command, Reader& in, Type type);

}  // namespace bloomgauge
