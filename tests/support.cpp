#include "support.h"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <numeric>

#include "base/log.h"
#include "storage/loader.h"

namespace bloomgauge {

Strings numbered(std::string_view prefix, uint64_t start, uint64_t count) {
  Strings keys;
  keys.reserve(count);
  for (uint64_t i = start; i < start + count; ++i) keys.push_back(fmt::format("{}{}", prefix, i));
  return keys;
}

std::vector<Hash> random_hashes(uint64_t start, uint64_t count) {
  std::vector<Hash> hashes;
  hashes.reserve(count);
  for (uint64_t i = start; i < start + count; ++i) {
    hashes.push_back(hash_key({reinterpret_cast<const char*>(&i), sizeof i}, kDefaultSeed));
  }
  return hashes;
}

std::string refusal(Fault fault, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), fault) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was refused";
  return "";
}

testing::AssertionResult mentions(const std::string& text, std::string_view words) {
  if (text.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no '" << words << "' in: " << text;
}

testing::AssertionResult within_rate(uint64_t hits, uint64_t trials, double rate) {
  const double expected = rate * static_cast<double>(trials);
  if (static_cast<double>(hits) <= expected + 5 * std::sqrt(expected) + 2)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << hits << " in " << trials << " is over a rate of " << rate;
}

uint64_t count_seen(const Answers& answers) {
  return std::accumulate(answers.begin(), answers.end(), uint64_t{0});
}

uint64_t model_runs() {
  const char* runs = std::getenv("BLOOMGAUGE_MODEL_RUNS");
  return runs != nullptr ? std::stoull(runs) : 6;
}

TemporaryDirectory::TemporaryDirectory() : path_(testing::TempDir() + "bloomgauge-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error(system_error_text());
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Rig::Rig(Storage storage, uint64_t memory_limit) : memory(memory_limit), storage_(storage) {
  log::set_lowest_level(log::Level::Off);
  start();
}

void Rig::start() {
  const bool stored = storage_ == Storage::Disk;
  if (stored)
    disk = std::make_unique<DataDirectory>(DataDirectory::Options{directory.path()}, clock, memory);
  skips = std::make_unique<SkipLog>(stored ? directory.path() + "/skips" : "", 4 * kMiB);
  catalog = std::make_unique<Catalog>(Environment{clock, memory, spill(), skips.get()}, disk.get());
  if (stored) disk->load(*catalog);
}

void Rig::restart(const std::function<void()>& while_stopped) {
  for (const auto& holder : catalog->list()) holder->save_tallies(Patience::Unlimited);
  catalog.reset();
  disk.reset();
  skips.reset();
  if (while_stopped) while_stopped();
  start();
}

std::shared_ptr<Holder> Rig::filter(const Settings& settings) {
  catalog->create("f", settings, IfPresent::Reset);
  return filter();
}

std::shared_ptr<Holder> Rig::filter() const { return find("f", Type::Filter); }

std::shared_ptr<Holder> Rig::cache(Settings settings) {
  settings.type = Type::Cache;
  catalog->create("c", settings, IfPresent::Reset);
  return cache();
}

std::shared_ptr<Holder> Rig::cache() const { return find("c", Type::Cache); }

std::shared_ptr<Holder> Rig::find(std::string_view name, Type type) const {
  catalog->available_status(name, type);
  return catalog->find(name, type);
}

std::shared_ptr<Holder> Rig::load(std::string_view bytes, const std::string& name) {
  Budget buffers(kGiB);
  Loader loader(
      Loader::Source::DataFile,
      [&](const Settings& settings) { return catalog->make(name, settings); }, buffers);
  loader.feed(bytes);
  return loader.finish();
}

}  // namespace bloomgauge
