#include "cli/inspect.h"

#include <fcntl.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/log.h"
#include "cli/machine.h"
#include "server/json.h"
#include "storage/clock_file.h"
#include "storage/data_directory.h"
#include "storage/exporter.h"
#include "storage/format.h"
#include "storage/loader.h"

namespace bloomgauge {
namespace {

namespace fs = std::filesystem;

uint32_t version_of(const fs::path& path) {
  std::string header(format::kHeaderBytes, '\0');
  header.resize(File(path, O_RDONLY).read(header));
  return format::read_header(header).version;
}

bool inspect_file(const fs::path& path, const Clock& clock) {
  Budget memory(machine::memory());
  exact::Spill spill(memory, {.listed_directory = fs::absolute(path).parent_path() / "runs"});
  const Catalog catalog({clock, memory, spill}, nullptr);
  Json report{{"file", path.string()}, {"sound", true}};
  try {
    Loader loader(
        Loader::Source::DataFile,
        [&](const Settings& settings) { return catalog.make(path.stem(), settings); }, memory);
    const auto holder = load_file(path, loader);
    if (holder &&
        holder->settings().is_exact_filter()) {  // An export checks every block of its runs.
      for (Exporter exporter(holder, memory); !exporter.read().is_last;) {
      }
    }
    report["format_version"] = version_of(path);
    const std::optional<Bookmark>& bookmark = loader.bookmark();
    report["type"] = name_of(bookmark ? bookmark->settings.type : holder->type());
    report["snapshot_bytes"] = loader.snapshot_bytes();
    report["journal_bytes"] = loader.good_bytes() - loader.snapshot_bytes();
    report["torn_tail_bytes"] = loader.torn_bytes();
    report.update(bookmark ? Json{{"shared", true}} : to_json(holder->status(), {}));
    report.erase("remedies");  // They are requests, and no server is known.
  } catch (const Error& error) {
    report["sound"] = false;
    report["error"] = error.what();
  }
  fmt::print("{}", to_text(report));
  return report["sound"] == true;
}

}  // namespace

bool inspect(const std::string& path) {
  log::set_lowest_level(log::Level::Error);
  Timeline clock;
  if (!fs::is_directory(path)) return inspect_file(path, clock);
  ClockFile::resume(path, clock);
  std::set<fs::path> files;
  for (const auto& entry : fs::directory_iterator(path)) {
    if (parse_data_file_name(entry.path())) files.insert(entry.path());
  }
  if (files.empty()) throw Error(Fault::NotFound, "{} holds no .filter or .cache files", path);
  bool sound = true;
  for (const fs::path& file : files) sound = inspect_file(file, clock) && sound;
  return sound;
}

}  // namespace bloomgauge
