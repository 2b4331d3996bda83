// The byte format. The input is a run of operations, which is framed here so that no checksum
// stands between the fuzzer and the code that reads them.

#include <cmath>

#include "base/units.h"
#include "engine/cache.h"
#include "engine/filter.h"
#include "engine/registry.h"
#include "fuzz.h"
#include "storage/exporter.h"
#include "storage/format.h"
#include "storage/loader.h"

namespace bloomgauge {
namespace {

constexpr std::array<std::string_view, 6> kKeys{"a", "b", "c", "x", "y", "z"};

std::shared_ptr<Resource> upload(Registry& registry, std::string_view bytes) {
  Budget buffers(64 * kMiB);
  Loader loader(
      Loader::Source::Upload,
      [&](const Settings& settings) { return registry.make("f", settings); }, buffers);
  loader.feed(bytes.substr(0, bytes.size() / 2));
  loader.feed(bytes.substr(bytes.size() / 2));
  return loader.finish();
}

std::string exported(const std::shared_ptr<Resource>& resource) {
  Budget buffers(64 * kMiB);
  std::string bytes;
  for (Exporter exporter(resource, buffers); exporter.read(bytes);) {
  }
  return bytes;
}

bool holds(Resource& resource, std::string_view key) {
  if (auto* filter = dynamic_cast<Filter*>(&resource)) return filter->check({{&key, 1}})[0] != 0;
  bool hit = false;
  dynamic_cast<Cache&>(resource).get({&key, 1}, [&](Outcome outcome, std::string_view value) {
    hit = outcome == Outcome::Hit && value == key;
  });
  return hit;
}

/// Whether `change` ran without being refused.
template <class Change>
bool attempt(Change change) {
  const auto run = [&] {
    change();
    return true;
  };
  return unless_refused(run).has_value();
}

bool write(Resource& resource, std::string_view key) {
  const Put put{key, key};
  auto* filter = dynamic_cast<Filter*>(&resource);
  if (filter != nullptr) return attempt([&] { filter->add({{&key, 1}}); });
  return attempt([&] { dynamic_cast<Cache&>(resource).put({&put, 1}); });
}

void exercise(Resource& resource) {
  for (const std::string_view key : kKeys) {
    if (write(resource, key)) require(holds(resource, key), "a key just written is held");
  }
  if (auto* filter = dynamic_cast<Filter*>(&resource)) {
    attempt([&] { filter->remove({std::span(kKeys).first(2)}); });
    attempt([&] { filter->rotate(std::nullopt); });
  } else {
    attempt([&] { dynamic_cast<Cache&>(resource).invalidate(std::span(kKeys).first(2)); });
    attempt([&] { dynamic_cast<Cache&>(resource).rebuild(); });
  }
  attempt([&] { resource.patch([](Settings& settings) { settings.capacity += 100; }); });
  attempt([&] { resource.maintain(); });
  const Status status = resource.status();
  for (const double ratio : {status.fill.value_or(0), status.estimated_fp_rate.value_or(0)}) {
    require(ratio >= 0 && ratio <= 1, "the ratios in the status are ratios");
  }
}

}  // namespace

void fuzz(std::string_view input) {
  std::string bytes = format::header(0);
  bytes.append(format::Frame(input, bytes.size()).bytes()).append(input);

  const StoppedClock clock;
  Budget memory(kMiB);
  Registry registry({clock, memory}, nullptr);
  if (const auto loaded = unless_refused([&] { return upload(registry, bytes); })) {
    exercise(**loaded);
    require(memory.used() <= memory.limit() * 2, "no table is made outside the budget");
    const bool written = write(**loaded, "last");
    Budget more_memory(4 * kMiB);
    Registry elsewhere({clock, more_memory}, nullptr);
    const auto copy = upload(elsewhere, exported(*loaded));
    require(!written || holds(*copy, "last"), "what was accepted can be stored and loaded again");
  }
  require(memory.used() == 0, "all memory is given back");
}

}  // namespace bloomgauge
