// The byte format. The input is a run of operations, which is framed here so that no checksum
// stands between the fuzzer and the code that reads them.

#include <cmath>

#include "base/units.h"
#include "catalog/cache_operations.h"
#include "catalog/catalog.h"
#include "catalog/filter_operations.h"
#include "fuzz.h"
#include "storage/exporter.h"
#include "storage/format.h"
#include "storage/loader.h"

namespace bloomgauge {
namespace {

constexpr std::array<std::string_view, 6> kKeys{"a", "b", "c", "x", "y", "z"};

std::shared_ptr<Holder> upload(Catalog& catalog, std::string_view bytes) {
  Budget buffers(64 * kMiB);
  Loader loader(
      Loader::Source::Upload, [&](const Settings& settings) { return catalog.make("f", settings); },
      buffers);
  loader.feed(bytes.substr(0, bytes.size() / 2));
  loader.feed(bytes.substr(bytes.size() / 2));
  return loader.finish();
}

std::string exported(const std::shared_ptr<Holder>& holder) {
  Budget buffers(64 * kMiB);
  std::string bytes;
  for (Exporter exporter(holder, buffers); exporter.read(bytes);) {
  }
  return bytes;
}

bool holds(Holder& holder, std::string_view key) {
  if (auto* filter = dynamic_cast<Filter*>(&holder)) return filter->check({{&key, 1}})[0] != 0;
  bool hit = false;
  dynamic_cast<Cache&>(holder).get({&key, 1}, [&](Outcome outcome, std::string_view value) {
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

bool write(Holder& holder, std::string_view key) {
  const Put put{key, key};
  auto* filter = dynamic_cast<Filter*>(&holder);
  if (filter != nullptr) return attempt([&] { filter->add({{&key, 1}}); });
  return attempt([&] { dynamic_cast<Cache&>(holder).put({&put, 1}); });
}

void exercise(Holder& holder) {
  for (const std::string_view key : kKeys) {
    if (write(holder, key)) require(holds(holder, key), "a key just written is held");
  }
  if (auto* filter = dynamic_cast<Filter*>(&holder)) {
    attempt([&] { filter->remove({std::span(kKeys).first(2)}); });
    attempt([&] { filter->rotate(std::nullopt); });
  } else {
    attempt([&] { dynamic_cast<Cache&>(holder).invalidate(std::span(kKeys).first(2)); });
    attempt([&] { dynamic_cast<Cache&>(holder).rebuild(); });
  }
  attempt([&] { holder.patch([](Settings& settings) { settings.capacity += 100; }); });
  attempt([&] { holder.maintain(); });
  const Status status = holder.status();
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
  Catalog catalog({clock, memory}, nullptr);
  if (const auto loaded = unless_refused([&] { return upload(catalog, bytes); })) {
    exercise(**loaded);
    require(memory.used() <= memory.limit() * 2, "no table is made outside the budget");
    const bool written = write(**loaded, "last");
    Budget more_memory(4 * kMiB);
    Catalog elsewhere({clock, more_memory}, nullptr);
    const auto copy = upload(elsewhere, exported(*loaded));
    require(!written || holds(*copy, "last"), "what was accepted can be stored and loaded again");
  }
  require(memory.used() == 0, "all memory is given back");
}

}  // namespace bloomgauge
