#pragma once

#include "base/mutex.h"
#include "catalog/catalog.h"
#include "redis/log/ledger.h"

namespace bloomgauge::redis {

/// What a bookmark says of the process that saved it.
struct LastProgress {
  Provenance provenance;
  uint64_t member = 0;
  /// Whether the process stopped cleanly, so that `provenance` lists every write it acknowledged.
  bool is_final = false;

  /// Empty for no bookmark, and for one of format version 1.
  static LastProgress of(const Bookmark* bookmark);
  std::string bytes() const;
};

/// Saves the bookmark of one shared filter or cache. Thread-safe.
class BookmarkKeeper {
 public:
  BookmarkKeeper(Catalog& catalog, Holder& holder, const Bookmark* last);

  /// Does nothing if the bookmark would be the same.
  void save(const LastProgress& progress) EXCLUDES(mutex_);
  /// Runs `last`, which removes or replaces the bookmark, and saves no other unless that throws.
  void end(const std::function<void()>& last) EXCLUDES(mutex_);

 private:
  Catalog& catalog_;
  Holder& holder_;
  Mutex mutex_;
  std::optional<Bookmark> saved_ GUARDED_BY(mutex_);
  bool has_ended_ GUARDED_BY(mutex_) = false;
};

}  // namespace bloomgauge::redis
