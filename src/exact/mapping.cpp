#include "exact/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "base/error.h"
#include "base/units.h"

namespace bloomgauge::exact {
namespace {

const auto kPageBytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
thread_local volatile sig_atomic_t accesses = 0;
thread_local volatile sig_atomic_t failed_pages = 0;

char* page_of(const void* address) {
  auto* const byte = static_cast<char*>(const_cast<void*>(address));
  return byte - reinterpret_cast<uintptr_t>(byte) % kPageBytes;
}

void on_bus_error(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  const bool is_mended =
      accesses != 0 && mmap(page_of(fault->si_addr), kPageBytes, PROT_READ | PROT_WRITE,
                            MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  if (!is_mended) std::signal(SIGBUS, SIG_DFL);
  failed_pages = failed_pages + 1;
}

int handle_bus_errors() {
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGBUS, &action, nullptr);
}

}  // namespace

Mapping::Access::Access() : failures_before_(failed_pages) {
  accesses = accesses + 1;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

Mapping::Access::~Access() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  accesses = accesses - 1;
}

bool Mapping::Access::has_failed() const {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return failed_pages != failures_before_;
}

Mapping::Mapping(const File& file, Mode mode, uint64_t start) : size_(file.size() - start) {
  [[maybe_unused]] static const int handled = handle_bus_errors();
  const int protection = mode == Mode::Write ? PROT_READ | PROT_WRITE : PROT_READ;
  void* const data =
      mmap(nullptr, size_, protection, MAP_SHARED, file.descriptor(), static_cast<off_t>(start));
  if (data == MAP_FAILED) throw_file_error("map", file.path());
  data_ = static_cast<char*>(data);
  madvise(data_, size_, MADV_RANDOM);
}

Mapping::~Mapping() {
  release();  // Unmapping all at once would hold up every thread that needs new memory.
  munmap(data_, size_);
}

void Mapping::discard_from(uint64_t offset) const {
  madvise(data_ + offset, size_ - offset, MADV_REMOVE);
}

bool Mapping::is_cached(uint64_t offset) const {
  unsigned char state = 1;
  mincore(page_of(data_ + offset), 1, &state);
  return (state & 1) != 0;
}

void Mapping::request(uint64_t offset, uint64_t size) const {
  if (offset >= size_) return;
  char* const start = page_of(data_ + offset);
  madvise(start, static_cast<size_t>(data_ + std::min(size_, offset + size) - start),
          MADV_WILLNEED);
}

void Mapping::release() const {
  constexpr uint64_t kStep = 16 * kMiB;
  for (uint64_t at = 0; at < size_; at += kStep)
    madvise(data_ + at, std::min(kStep, size_ - at), MADV_DONTNEED);
}

}  // namespace bloomgauge::exact
