#pragma once

#include <string>

namespace bloomgauge {

/// A new private directory in $TMPDIR, or else in /var/tmp, since /tmp is often held in memory.
class ScratchDirectory {
 public:
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() { remove(); }

  const std::string& path() const { return path_; }
  /// Removes it with all that it holds, even while other threads make files there.
  void remove() const;

 private:
  std::string path_;
};

}  // namespace bloomgauge
