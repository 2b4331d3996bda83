#include "server/transport/allowance.h"

#include <algorithm>

#include "base/error.h"

namespace bloomgauge {
namespace {

constexpr uint64_t kSmall = 4 * kKiB;

}  // namespace

uint64_t kept_from_waiting(const Budget& budget, uint64_t bytes) {
  return budget.limit() / (bytes > kSmall ? 16 : 64);
}

void Allowance::charge_arriving(uint64_t bytes) {
  wanted_ += bytes;
  reserve(wanted_ > kUncounted ? budget().limit() / 2 : kept_from_waiting(budget(), wanted_));
}

void Allowance::charge_queued(uint64_t bytes) {
  wanted_ += bytes;
  reserve(wanted_ > kSmall ? kept_from_waiting(budget(), wanted_) : 0);
}

void Allowance::return_to(uint64_t bytes) {
  wanted_ = bytes;
  reservation_.settle(std::min(bytes, reservation_.bytes()));
}

void Allowance::reserve(uint64_t keep_free) {
  if (wanted_ + keep_free > budget().limit()) {
    throw Error(Fault::TooLarge,
                "the request and its reply need over {} of memory, more than one request may take "
                "of --max-request-memory ({}); split the batch, or raise that",
                format_size(budget().limit() - keep_free), format_size(budget().limit()));
  }
  if (!reservation_.try_grow(wanted_ - reservation_.bytes(), keep_free)) {
    throw Error(Fault::Unavailable,
                "other requests in flight are using --max-request-memory ({}); try again",
                format_size(budget().limit()));
  }
}

}  // namespace bloomgauge
