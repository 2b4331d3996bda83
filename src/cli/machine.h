#pragma once

#include <cstddef>
#include <cstdint>

/// What the system lets this process use.
namespace bloomgauge::machine {

/// The machine's memory, or the lowest limit on this process's cgroup if that is less.
uint64_t memory();
/// The cores that it may run on, or its cgroup's CPU quota, rounded up, if that is less.
size_t cores();
/// Raises the limit on descriptors as far as it may, and returns it.
size_t raise_descriptor_limit();
/// Makes the allocator give freed memory to any thread, and large blocks back to the system.
void tune_allocator();

}  // namespace bloomgauge::machine
