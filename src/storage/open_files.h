#pragma once

#include <deque>
#include <memory>

#include "base/file.h"
#include "base/mutex.h"

namespace bloomgauge {

/// Keeps the most recently opened data files open, so that 10,000 filters do not need as many
/// descriptors. An owner holds a weak pointer, and opens its file again when that has expired.
class OpenFiles {
 public:
  explicit OpenFiles(size_t most) : most_(most) {}

  void keep(std::shared_ptr<File> file) {
    const MutexLock lock(mutex_);
    files_.push_back(std::move(file));
    if (files_.size() > most_) files_.pop_front();
  }

  void release(const std::shared_ptr<File>& file) {
    const MutexLock lock(mutex_);
    std::erase(files_, file);
  }

 private:
  const size_t most_;
  Mutex mutex_;
  std::deque<std::shared_ptr<File>> files_ GUARDED_BY(mutex_);
};

}  // namespace bloomgauge
