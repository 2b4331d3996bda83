#include "exact/run_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "base/file.h"

namespace bloomgauge::exact {

RunFile::~RunFile() {
  if (listings_ == 0 && !path_.empty()) unlink(path_.c_str());
}

void RunFile::sync() {
  if (is_synced_) return;
  if (is_unsound_) throw Error(Fault::Unavailable, "an earlier sync of {} failed", path_);
  const File file(path_, O_RDONLY);
  try {
    file.sync();
  } catch (const Error&) {
    is_unsound_ = true;
    throw;
  }
  sync_directory(std::filesystem::path(path_).parent_path());
  is_synced_ = true;
}

}  // namespace bloomgauge::exact
