// What a second thread gains on one filter, and what the shadow, the HyperLogLog and the skip log
// cost: compare Engine with Bare. There is no journal and no HTTP here.

#include <algorithm>
#include <filesystem>

#include "base/log.h"
#include "base/units.h"
#include "catalog/catalog.h"
#include "catalog/filter_operations.h"
#include "exact/spill.h"
#include "filter/policy.h"
#include "storage/skip_log.h"
#include "table/table.h"
#include "workload.h"

namespace bloomgauge::bench {
namespace {

constexpr Settings kSettings{.capacity = kKeys, .fp_rate = kFpRate};

/// A filter with default settings, and a skip log on disk.
class Engine {
 public:
  ~Engine() {
    skips_.reset();
    std::filesystem::remove_all(directory_);
  }

  Answers check(Keys keys) { return run<Check>(keys); }
  Answers add(Keys keys) { return run<Add>(keys); }
  uint64_t dropped() const { return skips_->status().dropped; }

 private:
  template <class Op>
  Answers run(Keys keys) {
    Op operation({keys});
    filter_->run(operation);
    return operation.answers();
  }

  const std::string directory_ =
      std::filesystem::temp_directory_path() / ("microbench-" + std::to_string(random_word()));
  SystemClock clock_;
  Budget memory_{kGiB};
  std::unique_ptr<SkipLog> skips_ = std::make_unique<SkipLog>(directory_, kGiB);
  exact::Spill spill_{memory_, {}};
  Catalog catalog_{{clock_, memory_, spill_, skips_.get()}, nullptr};
  std::shared_ptr<Holder> filter_ = catalog_.create("bench", kSettings, IfPresent::Keep).holder;
};

/// Hashing and the table that Engine starts with, and nothing else. For one thread.
class Bare {
 public:
  Answers check(Keys keys) {
    Answers seen(keys.size());
    table_->find(hashes(keys).all(), seen, 1);
    return seen;
  }
  Answers add(Keys keys) {
    Answers seen(keys.size());
    table_->insert(hashes(keys).all(), seen, receipts_, {});
    return seen;
  }
  static uint64_t dropped() { return 0; }

 private:
  LazyHashes hashes(Keys keys) const { return {keys, kDefaultSeed, table_->shape().halves_read()}; }

  std::unique_ptr<Table> table_ = Table::make(Policy(kSettings, 0).first().front().shape);
  std::vector<Receipt> receipts_ = std::vector<Receipt>(kBatch);
};

enum class Work { Check, Add };

template <class Subject, Work kWork>
void batches(benchmark::State& state) {
  static std::unique_ptr<Subject> subject;  // The threads meet at each end of the timed loop.
  KeyMaker keys;
  if (state.thread_index() == 0) {
    log::set_lowest_level(log::Level::Warning);
    subject = std::make_unique<Subject>();
    for (uint64_t first = 0; kWork == Work::Check && first < kKeys; first += kBatch)
      subject->add(keys.in_order(first));
  }
  uint64_t batch = state.thread_index() * state.max_iterations;
  double seen_share = 0;
  for ([[maybe_unused]] auto iteration : state) {
    const Answers seen = kWork == Work::Check ? subject->check(keys.half_present(batch))
                                              : subject->add(keys.in_order(batch * kBatch));
    seen_share += static_cast<double>(std::count(seen.begin(), seen.end(), 1)) / kBatch;
    ++batch;
  }
  count_keys(state);
  state.counters["seen"] = {seen_share, benchmark::Counter::kAvgIterations};
  if (state.thread_index() == 0) {
    state.counters["skips_dropped"] = static_cast<double>(subject->dropped());
    subject.reset();
  }
}

/// The threads share kKeys between them, so that adds fill the filter exactly.
template <int kThreads>
void threads(benchmark::internal::Benchmark* run) {
  run->Threads(kThreads)->Iterations(kKeys / kBatch / kThreads)->UseRealTime();
}

BENCHMARK(batches<Bare, Work::Check>)->Name("check/bare")->Apply(threads<1>);
BENCHMARK(batches<Engine, Work::Check>)->Name("check/engine")->Apply(threads<1>);
BENCHMARK(batches<Engine, Work::Check>)->Name("check/engine")->Apply(threads<2>);
BENCHMARK(batches<Bare, Work::Add>)->Name("add/bare")->Apply(threads<1>);
BENCHMARK(batches<Engine, Work::Add>)->Name("add/engine")->Apply(threads<1>);
BENCHMARK(batches<Engine, Work::Add>)->Name("add/engine")->Apply(threads<2>);

}  // namespace
}  // namespace bloomgauge::bench
