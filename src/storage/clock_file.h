#pragma once

#include <optional>
#include <string>

#include "base/mutex.h"
#include "base/periodic.h"
#include "base/timeline.h"

namespace bloomgauge {

/// Carries the timeline over a restart, in a small file of the data directory that is rewritten
/// each second. A directory without one is taken to hold wall times.
class ClockFile {
 public:
  /// Resumes `timeline`, and starts to save it.
  ClockFile(const std::string& directory, Timeline& timeline);

  /// Resumes `timeline` from the file in `directory`, and leaves the file as it is.
  static void resume(const std::string& directory, Timeline& timeline);

  /// Writes the last mark, which says that the server stopped cleanly.
  void close();

 private:
  void save(bool is_last);

  const std::string path_;
  const uint64_t boot_;
  Timeline& timeline_;

  Mutex mutex_;
  std::optional<Millis> synced_lead_ GUARDED_BY(mutex_);
  bool closed_ GUARDED_BY(mutex_) = false;
  bool failing_ GUARDED_BY(mutex_) = false;
  std::optional<Periodic> saver_;
};

}  // namespace bloomgauge
