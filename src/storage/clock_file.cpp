#include "storage/clock_file.h"

#include <fcntl.h>

#include <filesystem>
#include <fstream>
#include <utility>

#include "base/bytes.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"

namespace bloomgauge {
namespace {

std::string path_in(const std::string& directory) { return directory + "/clock"; }

/// Names this boot of this machine, or is 0 if the system does not tell.
uint64_t read_boot() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id.empty() ? 0 : checksum(id);
}

std::string encode(const Timeline::Mark& mark, uint64_t boot, uint8_t stopped) {
  Writer out;
  out.put(mark.time, mark.lead, mark.boot_time, boot, stopped);
  out.put(checksum(out.bytes()));
  return out.take();
}

}  // namespace

ClockFile::ClockFile(const std::string& directory, Timeline& timeline)
    : path_(path_in(directory)), boot_(read_boot()), timeline_(timeline) {
  resume(directory, timeline);
  save(false);
  saver_.emplace(kSecond, [this] { save(false); });
}

void ClockFile::close() { save(true); }

void ClockFile::resume(const std::string& directory, Timeline& timeline) try {
  if (!std::filesystem::exists(path_in(directory))) return;
  const std::string bytes = read_file(path_in(directory));
  Reader in(bytes);
  const Timeline::Mark mark{in.get<Millis>(), in.get<Millis>(), in.get<Millis>()};
  const auto boot = in.get<uint64_t>();
  const auto stopped = in.get<uint8_t>();
  expect_stored(bytes.starts_with(encode(mark, boot, stopped)), "a wrong checksum");
  using Gap = Timeline::Gap;
  const Gap on_this_boot = stopped != 0 ? Gap::Stop : Gap::Crash;
  timeline.resume(mark, boot != 0 && boot == read_boot() ? on_this_boot : Gap::OtherBoot);
} catch (const Error& error) {
  log::warning("clock_file_ignored", {{"path", path_in(directory)}, {"reason", error.what()}});
}

void ClockFile::save(bool is_last) {
  const MutexLock lock(mutex_);
  if (closed_) return;
  closed_ = is_last;
  const Timeline::Mark mark = timeline_.mark();
  try {
    // Overwriting works on a full disk. The mark fits in one sector, so a power cut cannot tear it.
    const File file(path_, O_WRONLY | O_CREAT);
    file.write_at(0, encode(mark, boot_, is_last ? 1 : 0));
    if (is_last || synced_lead_ != mark.lead) file.sync();
    if (synced_lead_.value_or(0) != mark.lead) {
      log::warning("wall_clock_stepped", {{"ahead_seconds", to_seconds(-mark.lead)}});
    }
    synced_lead_ = mark.lead;
    failing_ = false;
  } catch (const Error& error) {
    if (!std::exchange(failing_, true))
      log::error("clock_file_failing", {{"reason", error.what()}});
  }
}

}  // namespace bloomgauge
