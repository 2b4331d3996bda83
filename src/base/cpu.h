#pragma once

/// Compiles a function once for each generation of x86-64; the loader picks the widest that the
/// processor runs. arm64's baseline has all that these loops use. Sanitizers cannot run the
/// resolver, and Clang 14 does not know the level names.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)
#define BLOOMGAUGE_PER_CPU \
  [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define BLOOMGAUGE_PER_CPU
#endif

namespace bloomgauge {

/// Starts loading a cache line. GCC deletes a call to a function that does nothing but prefetch,
/// unless something in it is volatile.
inline void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

}  // namespace bloomgauge
