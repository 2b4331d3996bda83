#pragma once

#include "base/hash.h"
#include "redis/client.h"

namespace bloomgauge::redis {

/// A stream of the hashes of the keys put in one incarnation of a shared cache. Only `create`
/// makes it, so a sidecar that has missed a reset finds out when it next appends.
class PutLog {
 public:
  /// The id of an entry.
  using Position = std::string;
  struct Page {
    std::vector<Hash> hashes;
    Position last;
    bool is_end = false;
  };

  PutLog(Client& client, const std::string& name, uint64_t incarnation);

  void create() const;
  void erase() const;
  /// Returns false if the log is not there. Trims what is half a minute older than `read_up_to`.
  bool append(Hashes hashes, const Position& read_up_to) const;
  /// Nothing if the log is not there.
  std::optional<Position> end() const;
  /// Nothing if `position` is no longer in the log, so that entries may have been missed.
  std::optional<Page> after(const Position& position) const;

 private:
  Client& client_;
  std::string key_;
};

}  // namespace bloomgauge::redis
