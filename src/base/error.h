#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace bloomgauge {

/// Why something was refused. Each value is the HTTP status that reports it.
enum class Fault {
  Invalid = 400,
  Unauthorized = 401,
  Forbidden = 403,
  NotFound = 404,
  WrongMethod = 405,
  TimedOut = 408,
  Conflict = 409,
  PreconditionFailed = 412,
  TooLarge = 413,
  UnsupportedEncoding = 415,
  KeyReused = 422,
  HeadTooLarge = 431,
  Internal = 500,
  Unavailable = 503,
  NoRoom = 507,
};

/// A refusal whose message is written for the user: it names the cause and the way out.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  Error(Fault fault, fmt::format_string<Args...> detail, Args&&... args)
      : std::runtime_error(fmt::format(detail, std::forward<Args>(args)...)), fault_(fault) {}

  Fault fault() const { return fault_; }
  /// The message, followed by `refusal_note` if this is a refusal for size or room.
  std::string describe(std::string_view refusal_note) const {
    const bool is_noted = fault_ == Fault::TooLarge || fault_ == Fault::NoRoom;
    return is_noted && !refusal_note.empty() ? fmt::format("{}. {}", what(), refusal_note) : what();
  }

 private:
  Fault fault_;
};

/// A refusal by the memory budget, which would not have come with `shortfall` bytes more free.
class OutOfMemory : public Error {
 public:
  OutOfMemory(const Error& error, uint64_t shortfall) : Error(error), shortfall_(shortfall) {}

  uint64_t shortfall() const { return shortfall_; }

 private:
  uint64_t shortfall_;
};

/// A failure of this machine's disk, which another sidecar with the same data would not have.
class DiskFailure : public Error {
 public:
  explicit DiskFailure(const Error& error) : Error(error) {}
};

/// The refusal of a write by a full filter or cache whose `when_full` is `reject`.
class AtCapacity : public Error {
 public:
  explicit AtCapacity(const Error& error) : Error(error) {}
};

}  // namespace bloomgauge
