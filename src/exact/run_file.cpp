#include "exact/run_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/file.h"

namespace bloomgauge::exact {

RunFile::~RunFile() {
  if (listings_ == 0 && !path_.empty()) unlink(path_.c_str());
}

void RunFile::sync() {
  if (is_synced_) return;
  File(path_, O_RDONLY).sync();
  sync_directory(std::filesystem::path(path_).parent_path());
  is_synced_ = true;
}

}  // namespace bloomgauge::exact
