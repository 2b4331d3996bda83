#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

namespace bloomgauge {

/// A number of bytes that many owners share through Reservations.
class Budget {
 public:
  explicit Budget(uint64_t limit) : limit_(limit) {}

  uint64_t limit() const { return limit_; }
  uint64_t used() const { return used_; }
  uint64_t available() const { return left_after(used_); }
  /// What a write could get if owners gave up all that they would for a write that needs it.
  uint64_t obtainable() const { return left_after(used_ - std::min<uint64_t>(used_, evictable_)); }

 private:
  friend class Reservation;
  friend class Promise;

  uint64_t left_after(uint64_t used) const { return used < limit_ ? limit_ - used : 0; }

  const uint64_t limit_;
  std::atomic<uint64_t> used_{0};
  std::atomic<uint64_t> evictable_{0};
  std::atomic<uint64_t> promised_{0};
};

/// One owner's part of a Budget, returned on destruction.
class Reservation {
 public:
  explicit Reservation(Budget& budget) : budget_(&budget) {}
  Reservation(Reservation&& other) noexcept
      : budget_(other.budget_),
        bytes_(std::exchange(other.bytes_, 0)),
        evictable_(std::exchange(other.evictable_, 0)) {}
  Reservation& operator=(Reservation&& other) noexcept {
    std::swap(budget_, other.budget_);
    std::swap(bytes_, other.bytes_);
    std::swap(evictable_, other.evictable_);
    return *this;
  }
  ~Reservation() { settle(0); }

  /// Takes `more` bytes if the budget has them, and `keep_free` besides.
  [[nodiscard]] bool try_grow(uint64_t more, uint64_t keep_free = 0) {
    if (more == 0) return true;
    uint64_t used = budget_->used_;
    do {
      if (more > budget_->left_after(used + keep_free)) return false;
    } while (!budget_->used_.compare_exchange_weak(used, used + more));
    bytes_ += more;
    return true;
  }

  /// Records what is really held, even if that overdraws the budget, and how much is evictable.
  void settle(uint64_t bytes, uint64_t evictable = 0) {
    if (evictable != evictable_) budget_->evictable_ += evictable - evictable_;
    evictable_ = evictable;
    if (bytes != bytes_) budget_->used_ += bytes - bytes_;
    bytes_ = bytes;
  }

  /// Hands up to `most` of its bytes to another owner in the same budget.
  void pass_to(Reservation& heir, uint64_t most) {
    const uint64_t passed = most < bytes_ ? most : bytes_;
    bytes_ -= passed;
    heir.bytes_ += passed;
  }

  uint64_t bytes() const { return bytes_; }
  Budget& budget() const { return *budget_; }

 private:
  Budget* budget_;
  uint64_t bytes_ = 0;
  uint64_t evictable_ = 0;
};

/// Room in a Budget that is being kept for a write on this thread, until it is destroyed.
class Promise {
 public:
  explicit Promise(Budget& budget) : budget_(budget) {}
  Promise(const Promise&) = delete;
  Promise& operator=(const Promise&) = delete;
  ~Promise() { set(0); }

  void set(uint64_t bytes) {
    const uint64_t more = bytes - std::exchange(bytes_, bytes);
    if (more == 0) return;
    budget_.promised_ += more;
    made_to_this_thread_ += more;
  }

  /// The room that is being kept for the writes of other threads.
  static uint64_t made_to_others(const Budget& budget) {
    return budget.promised_ - made_to_this_thread_;
  }

 private:
  static inline thread_local uint64_t made_to_this_thread_ = 0;

  Budget& budget_;
  uint64_t bytes_ = 0;
};

}  // namespace bloomgauge
