#include "cli/scratch_directory.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"

namespace bloomgauge {

ScratchDirectory::ScratchDirectory() {
  const char* parent = std::getenv("TMPDIR");
  if (parent == nullptr || *parent == '\0')
    parent = access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
  path_ = fmt::format("{}/bloomgauge-XXXXXX", parent);
  if (mkdtemp(path_.data()) == nullptr) {
    throw Error(Fault::Invalid,
                "cannot make a temporary directory in {}: {}; set TMPDIR to a directory on a disk",
                parent, system_error_text());
  }
}

void ScratchDirectory::remove() const {
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::error_code error;
    std::filesystem::remove_all(path_, error);
    if (!error) return;
  }
}

}  // namespace bloomgauge
