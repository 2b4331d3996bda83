#include "exact/stack.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "base/units.h"
#include "exact/merged_reading.h"

namespace bloomgauge::exact {
namespace {

using std::chrono::steady_clock;

/// No merge makes a larger run, which bounds the memory and the disk that one takes.
constexpr uint64_t kLargestRun = 320'000'000;
/// Adds wait for the merges beyond this many layers, since each costs every lookup a probe.
constexpr size_t kMostLayers = 32;

size_t count_tables(const Layers& layers) {
  return static_cast<size_t>(std::ranges::count(layers, nullptr, &Layer::run));
}

uint64_t sum_sizes(const Layers& layers) {
  uint64_t entries = 0;
  for (const Layer& layer : layers) entries += layer.size();
  return entries;
}

/// Returns once the lookups that still use `part` have ended.
template <class Part>
void wait_until_unshared(const std::shared_ptr<Part>& part) {
  while (part.use_count() > 1) std::this_thread::sleep_for(std::chrono::microseconds(500));
  // use_count orders nothing. Dropping a copy puts what follows after those lookups' reads.
  std::shared_ptr<Part>(part).reset();
}

class Interruptible final : public Reading {
 public:
  struct Interrupted : std::exception {};

  Interruptible(std::unique_ptr<Reading> source, const std::atomic<bool>& stop)
      : source_(std::move(source)), stop_(stop) {}

  Entries next() override {
    if (stop_) throw Interrupted();
    return source_->next();
  }

 private:
  std::unique_ptr<Reading> source_;
  const std::atomic<bool>& stop_;
};

}  // namespace

Stack::Stack(std::string filter, Spill& spill)
    : filter_(std::move(filter)), spill_(spill), layers_(std::make_shared<Layers>()) {}

std::shared_ptr<const Layers> Stack::layers() const {
  const MutexLock lock(mutex_);
  return layers_;
}

void Stack::set_layers(Layers layers) {
  uint64_t bytes = spare_ ? spare_->bytes() : 0;
  for (const Layer& layer : layers)
    bytes += layer.run ? layer.run->memory_bytes() : layer.table->bytes();
  memory_bytes_ = bytes;
  layers_ = std::make_shared<Layers>(std::move(layers));
}

void Stack::push(Layer layer) {
  const MutexLock lock(mutex_);
  Layers layers = *layers_;
  layers.push_back(std::move(layer));
  set_layers(std::move(layers));
}

/// Puts `next` in place of some layers that lie together.
void Stack::replace(const Layers& old, const Layer& next) {
  const MutexLock lock(mutex_);
  Layers layers = *layers_;
  const auto first = std::ranges::find(layers, old.front().file, &Layer::file);
  layers.insert(layers.erase(first, first + static_cast<ptrdiff_t>(old.size())), next);
  set_layers(std::move(layers));
  failure_.clear();
}

std::string Stack::failure() const {
  const MutexLock lock(mutex_);
  return failure_;
}

std::string Stack::damage() const {
  const MutexLock lock(mutex_);
  return damage_;
}

void Stack::note_damage(const Error& error) {
  const MutexLock lock(mutex_);
  if (!damage_.empty()) return;
  damage_ = error.what();
  log::error("run_damaged", {{"filter", filter_}, {"reason", damage_}});
}

void Stack::note_failure(std::string_view event, const std::exception& error) {
  const MutexLock lock(mutex_);
  retry_at_ = steady_clock::now() + std::chrono::seconds(5);
  if (failure_.empty()) log::error(event, {{"filter", filter_}, {"reason", error.what()}});
  failure_ = error.what();
}

void Stack::keep_as_spare(std::shared_ptr<OrderedTable> table) {
  wait_until_unshared(table);
  if (table->bytes() < 16 * kMiB) return;
  table->clear();
  const MutexLock lock(mutex_);
  spare_.swap(table);
  set_layers(*layers_);
}

std::shared_ptr<OrderedTable> Stack::take_spare() {
  const MutexLock lock(mutex_);
  if (spare_) memory_bytes_ -= spare_->bytes();
  return std::move(spare_);
}

void Stack::flush() {
  const MutexLock flushing(flush_mutex_);
  Layers tables = *layers();
  const std::shared_ptr<RunFile> oldest = tables.empty() ? nullptr : tables.front().file;
  std::erase_if(tables, [](const Layer& layer) { return layer.run != nullptr; });
  for (Layer& layer : tables) {
    try {
      std::vector<std::unique_ptr<Reading>> readings;
      readings.push_back(layer.read(0, UINT64_MAX));
      const auto entries = merge(std::move(readings), layer.file == oldest);
      replace({layer}, {layer.file, nullptr,
                        std::make_shared<Run>(layer.file, *entries, layer.size(), spill_)});
    } catch (const Error& error) {
      note_failure("flush_failed", error);
      throw DiskFailure(error);
    }
    keep_as_spare(std::move(layer.table));
  }
  start_work();
}

/// The most runs that lie together and make one at least 3.5 times the largest of them. So each key
/// is written again only once for each such step. If removed keys take a fifth of the entries, any
/// runs that start with the oldest will do.
Layers Stack::choose_merge() const {
  const Layers& layers = *layers_;
  for (auto first = layers.begin(); first != layers.end(); ++first) {
    auto chosen = first;
    uint64_t total = 0;
    uint64_t largest = 0;
    uint64_t removed = 0;
    for (auto last = first;
         last != layers.end() && last->run && !merging_.contains(last->file->id()); ++last) {
      total += last->size();
      largest = std::max(largest, last->size());
      removed += last->run->removed();
      if (total > kLargestRun + 2 * removed || total >= merge_limit_) break;
      const bool purges = first == layers.begin() && removed * 5 > total;
      if (purges || (last != first && total * 2 >= largest * 7)) chosen = last + 1;
    }
    if (chosen != first) return {first, chosen};
  }
  return {};
}

void Stack::start_work() {
  const MutexLock lock(mutex_);
  if (is_abandoned_) return;
  const bool has_just_failed = steady_clock::now() < retry_at_;
  if (!has_just_failed) merge_limit_ = UINT64_MAX;
  if (count_tables(*layers_) != 0 && !is_flush_queued_ && !has_just_failed) {
    const auto job = [this, pinned = shared_from_this()] {
      try {
        flush();
      } catch (const std::exception& error) {
        note_failure("flush_failed", error);
      }
      // Only now may another follow, so a stalled flush takes just one of the workers.
      MutexLock ending(mutex_);
      is_flush_queued_ = false;
      ending.unlock();
      start_work();
    };
    spill_.workers().submit(job, "flush");
    is_flush_queued_ = true;
  }
  Layers runs = damage_.empty() ? choose_merge() : Layers();
  if (runs.empty()) return;
  const bool has_oldest = runs.front().file == layers_->front().file;
  std::vector<uint64_t> ids;
  for (const Layer& layer : runs) ids.push_back(layer.file->id());
  auto job = [this, pinned = shared_from_this(), runs = std::move(runs), has_oldest,
              ids]() mutable {
    merge_runs(runs, has_oldest);
    MutexLock ending(mutex_);
    for (const uint64_t id : ids) merging_.erase(id);
    merge_ended_.notify_all();
    ending.unlock();
    start_work();
  };
  spill_.workers().submit(std::move(job), "merge");
  merging_.insert(ids.begin(), ids.end());
}

void Stack::merge_runs(Layers& runs, bool has_oldest) try {
  uint64_t entries = sum_sizes(runs);
  std::vector<std::unique_ptr<Reading>> readings;
  for (const Layer& layer : runs) {
    readings.push_back(layer.read(0, UINT64_MAX));
    if (has_oldest) entries -= layer.run->removed();
  }
  // A merge only saves time, so it is put off if the memory or the disk lacks room for it.
  Reservation memory(spill_.memory());
  const uint64_t bytes = Run::memory_for(entries, spill_);
  const uint64_t for_writes = std::min(bytes, spill_.memory().limit() / 16);
  if (!memory.try_grow(bytes, for_writes))
    throw Error(Fault::NoRoom, "--max-memory has no room to merge its runs; raise it");
  uint64_t disk = 0;
  for (const Layer& layer : runs) disk += layer.file->size();
  if (spill_.has_disk() && spill_.free_disk_bytes() < disk + disk / 4)
    throw Error(Fault::NoRoom, "the disk has no room to merge its runs; free some, or enlarge it");

  Interruptible merged(merge(std::move(readings), has_oldest), is_abandoned_);
  const auto file = spill_.name_run(filter_);
  replace(runs, {file, nullptr, std::make_shared<Run>(file, merged, entries, spill_)});
  for (Layer& layer : runs) {  // Freeing a run is slow, so it is not left to a lookup.
    wait_until_unshared(layer.run);
    layer.run.reset();
  }
} catch (const Interruptible::Interrupted&) {
  runs.clear();
} catch (const DiskFailure& damage) {
  note_damage(damage);
} catch (const std::exception& error) {
  note_failure("merge_failed", error);
  const MutexLock lock(mutex_);
  merge_limit_ = std::min(merge_limit_, sum_sizes(runs) / 2);
}

bool Stack::must_await_merge(uint64_t bytes_needed) const {
  return !merging_.empty() && (layers_->size() > kMostLayers || lacks(bytes_needed));
}

bool Stack::is_gaining(bool is_next_table_half_full) const {
  const MutexLock lock(mutex_);
  return count_tables(*layers_) > (is_next_table_half_full ? 0U : 1U);
}

bool Stack::is_behind(uint64_t bytes_needed) const {
  const MutexLock lock(mutex_);
  return count_tables(*layers_) > (lacks(bytes_needed) ? 0U : 2U) || must_await_merge(bytes_needed);
}

void Stack::catch_up(uint64_t bytes_needed) {
  flush();
  const MutexLock lock(mutex_);
  while (must_await_merge(bytes_needed)) merge_ended_.wait(mutex_);
}

bool Stack::looks_cold() {
  constexpr int kSamples = 16;
  const MutexLock lock(mutex_);
  if (layers_->empty() || !spill_.has_disk()) return false;
  const auto now = steady_clock::now();
  if (now - sampled_at_ < std::chrono::milliseconds(100)) return is_cold_;
  sampled_at_ = now;
  is_cold_ = false;
  const uint64_t total = sum_sizes(*layers_);
  for (int sample = 0; sample < kSamples && !is_cold_; ++sample) {
    const uint64_t draw = ++samples_ * kGoldenRatio;
    uint64_t entry = reduce(draw, total);
    for (const Layer& layer : *layers_) {
      if (entry < layer.size()) {
        is_cold_ = layer.run && !layer.run->is_cached(scramble(draw));
        break;
      }
      entry -= layer.size();
    }
  }
  return is_cold_;
}

void Stack::fetch(Entries entries) const {
  const std::shared_ptr<const Layers> held = layers();
  std::vector<const char*> blocks;
  for (const Layer& layer : *held) {
    if (layer.run) layer.run->request(entries, blocks);
  }
  const Mapping::Access access;
  for (const volatile char* block : blocks) std::ignore = +*block;
}

}  // namespace bloomgauge::exact
