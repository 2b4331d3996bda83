// The byte format. The input is a run of operations, which is framed here so that no checksum
// stands between the fuzzer and the code that reads them.

#include <cmath>

#include "base/units.h"
#include "catalog/catalog.h"
#include "exact/spill.h"
#include "fuzz.h"
#include "operations.h"
#include "storage/format.h"
#include "storage/loader.h"

namespace bloomgauge {
namespace {

std::shared_ptr<Holder> upload(Catalog& catalog, std::string_view bytes) {
  Budget buffers(64 * kMiB);
  Loader loader(
      Loader::Source::Upload, [&](const Settings& settings) { return catalog.make("f", settings); },
      buffers);
  loader.feed(bytes.substr(0, bytes.size() / 2));
  loader.feed(bytes.substr(bytes.size() / 2));
  return loader.finish();
}

bool holds(Holder& holder, const std::string& key) {
  if (holder.type() == Type::Filter) return check(holder, Strings{key})[0] != 0;
  return get(holder, {key})[0] == "HIT " + key;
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

bool write(Holder& holder, const std::string& key) {
  if (holder.type() == Type::Filter) return attempt([&] { add(holder, Strings{key}); });
  return attempt([&] { put(holder, {key}, key); });
}

void exercise(Holder& holder) {
  for (const char* key : {"a", "b", "c", "x", "y", "z"}) {
    if (write(holder, key)) require(holds(holder, key), "a key just written is held");
  }
  const Strings leaving{"a", "b"};
  if (holder.type() == Type::Filter) {
    attempt([&] { remove(holder, leaving); });
    attempt([&] { rotate(holder); });
  } else {
    attempt([&] { invalidate(holder, leaving); });
    attempt([&] { rebuild(holder); });
  }
  attempt([&] { patch(holder, [](Settings& settings) { settings.capacity += 100; }); });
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
  Budget memory_for_runs(kGiB);
  exact::Spill spill(memory_for_runs, {});
  Catalog catalog({clock, memory, spill}, nullptr);
  if (const auto loaded = unless_refused([&] { return upload(catalog, bytes); })) {
    exercise(**loaded);
    require(memory.used() <= memory.limit() * 2, "no table is made outside the budget");
    const bool written = write(**loaded, "last");
    Budget more_memory(4 * kMiB);
    Catalog elsewhere({clock, more_memory, spill}, nullptr);
    const auto copy = upload(elsewhere, export_bytes(*loaded));
    require(!written || holds(*copy, "last"), "what was accepted can be stored and loaded again");
  }
  require(memory.used() == 0, "all memory is given back");
}

}  // namespace bloomgauge
