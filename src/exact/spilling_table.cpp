#include "exact/spilling_table.h"

#include <algorithm>
#include <array>
#include <thread>

#include "base/units.h"
#include "exact/merged_reading.h"
#include "table/pipeline.h"

namespace bloomgauge::exact {
namespace {

/// A table of this many recent keys takes 54 KiB, and is allowed whatever the others have taken.
constexpr uint64_t kSmallTable = 2 * Run::kStep;
/// Two of the largest, one filling and one being flushed, take three quarters of what all share.
constexpr uint64_t kEntriesPerSharedMiB = 17'000;
constexpr int kIdleSeconds = 5;
/// While adds gain on the flushes, each waits this long, so that none waits for a whole flush.
constexpr std::chrono::milliseconds kAddDelay{2};

}  // namespace

/// Some keys of a batch, as entries, with what is known of them.
struct SpillingTable::Step {
  Step(Coding coding, Hashes keys, Marks marks) : size(std::min(keys.size(), Run::kStep)) {
    for (size_t i = 0; i < size; ++i) {
      entry_array[i] = coding.entry_of(keys[i]);
      findings[i] = marks[i] != 0 ? kPresent : kUnknown;
      was_read[i] = 0;
    }
  }
  Entries entries() const { return std::span(entry_array).first(size); }

  size_t size;
  std::array<Entry, Run::kStep> entry_array;
  std::array<uint8_t, Run::kStep> findings;
  std::array<uint8_t, Run::kStep> was_read;
};

SpillingTable::SpillingTable(const Shape& shape, const std::string& filter, Spill& spill)
    : Table(shape),
      filter_(filter),
      spill_(spill),
      stack_(std::make_shared<Stack>(filter, spill)),
      recent_(try_make_table(0, true)) {}

SpillingTable::~SpillingTable() {
  stack_->abandon();
  if (!has_runs()) return;
  try {
    spill_.workers().submit([freed_there = std::move(stack_)] {}, "free");
  } catch (const std::exception&) {
    stack_.reset();
  }
}

const Pages& SpillingTable::pages() const {
  static const Pages none;
  return none;
}

void SpillingTable::find_in_stack(Step& step) const {
  const std::shared_ptr<const Layers> layers = stack_->layers();
  if (seconds_unread_ != 0) seconds_unread_ = 0;
  try {
    for (size_t index = layers->size(); index-- > 0;) {
      const Layer& layer = (*layers)[index];
      if (layer.run) {
        layer.run->find(step.entries(), step.findings, step.was_read);
      } else {
        layer.table->find(step.entries(), step.findings);
      }
    }
  } catch (const DiskFailure& damage) {
    stack_->note_damage(damage);
    throw;
  }
}

void SpillingTable::count_wasted_reads(const Step& step, size_t keys) const {
  uint32_t wasted = 0;
  for (size_t i = 0; i < keys; ++i) wasted += step.findings[i] != kPresent ? step.was_read[i] : 0;
  if (wasted != 0) wasted_reads_ += wasted;
}

void SpillingTable::find(Hashes keys, Marks marks, uint8_t mark) const {
  for (size_t at = 0; at < keys.size() && count_ != 0; at += Run::kStep) {
    Step step(coding_, keys.subspan(at), marks.subspan(at));
    recent_->find(step.entries(), step.findings);
    find_in_stack(step);
    count_wasted_reads(step, step.size);
    for (size_t i = 0; i < step.size; ++i)
      marks[at + i] = marks[at + i] == 0 && step.findings[i] == kPresent ? mark : marks[at + i];
  }
}

/// Takes one step at most, so that a failed read leaves nothing to take back. Chain::add and
/// Table::insert_all never give it more.
Inserted SpillingTable::insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) {
  Step step(coding_, keys, marks);
  make_room(step.size);
  find_in_stack(step);
  OrderedTable& recent = *recent_;
  size_t new_keys = 0;
  const auto add = [&](size_t index, Entry* home) {
    const Entry entry = step.entry_array[index];
    Entry* const slot = OrderedTable::seek(home, entry);
    if (rank_of(*slot) == rank_of(entry)) step.findings[index] = finding_of(*slot);
    const bool is_new = step.findings[index] != kPresent;
    if (is_new) {
      if (new_keys == limit.new_keys) return false;
      recent.put(slot, entry);
      ++new_keys;
    }
    marks[index] = is_new ? 0 : 1;
    receipts[index] = is_new ? 1 : 0;
    return true;
  };
  const auto fetch = [](const Entry* home) {
    prefetch_line(home);
    prefetch_line(home + 3);
  };
  const size_t done = pipeline<16>(
      step.entries(), marks, [&](Entry entry) { return recent.home_of(entry); }, fetch, add);
  count_wasted_reads(step, done);
  count_ += new_keys;
  if (new_keys != 0) seconds_unwritten_ = 0;
  return {done, new_keys};
}

void SpillingTable::undo(Hash key, Receipt receipt) {
  if (receipt == 0) return;
  make_room(1);
  const Entry entry = as_removed(coding_.entry_of(key));
  recent_->put(OrderedTable::seek(recent_->home_of(entry), entry), entry);
  --count_;
  seconds_unwritten_ = 0;
}

/// A replay may remove a key whose piece of the snapshot has not been loaded, so this looks first.
void SpillingTable::remove(Hash key) { undo(key, may_contain(key) ? 1 : 0); }

std::shared_ptr<OrderedTable> SpillingTable::try_make_table(uint64_t most_entries,
                                                            bool is_needed) const {
  if (auto spare = stack_->take_spare(); spare && spare->most_entries() == most_entries)
    return spare;
  Reservation memory(spill_.recent_keys());
  if (!is_needed && !memory.try_grow(OrderedTable::bytes_for(most_entries))) return nullptr;
  return std::make_shared<OrderedTable>(most_entries, std::move(memory));
}

uint64_t SpillingTable::largest_table() const {
  return std::max(kSmallTable, spill_.recent_keys().limit() * kEntriesPerSharedMiB / kMiB);
}

uint64_t SpillingTable::growth_for(uint64_t keys) const {
  const uint64_t entries = recent_->size() + keys;
  if (entries <= recent_->most_entries()) return 0;
  const uint64_t last_table = 2 * entries > largest_table() / 3 ? largest_table() : 2 * entries;
  return OrderedTable::bytes_for(keys) + OrderedTable::bytes_for(last_table);
}

void SpillingTable::make_room(uint64_t entries) {
  if (recent_->size() + entries <= recent_->most_entries()) return;
  const bool drops_removed = !has_runs();
  const uint64_t kept = recent_->size() - (drops_removed ? recent_->removed() : 0);
  const uint64_t largest = largest_table();
  // Past a third of the largest size it skips to that, since a larger copy would stall the add.
  const uint64_t wanted = std::max(2 * kept, kept + entries);
  const uint64_t size = wanted > largest / 3 ? largest : wanted;
  if (kept + entries <= size && kept < largest / 2) {
    if (auto larger = try_make_table(size, size <= kSmallTable)) {
      larger->fill_from(*recent_, drops_removed);
      recent_ = std::move(larger);
      return;
    }
  }
  push_recent(kept >= largest / 3 ? largest : std::max(kSmallTable, recent_->most_entries()));
}

/// The next table holds `next_entries` if the memory for that is free.
void SpillingTable::push_recent(uint64_t next_entries) {
  seconds_unpushed_ = 0;
  std::shared_ptr<OrderedTable> next;
  for (uint64_t size = next_entries; !next; size = std::max(kSmallTable, size / 2))
    next = try_make_table(size, size <= kSmallTable);
  std::shared_ptr<OrderedTable> full = std::exchange(recent_, std::move(next));
  if (full->size() != 0) stack_->push({spill_.name_run(filter_), std::move(full), nullptr});
  stack_->start_work();
}

std::function<void()> SpillingTable::obstacle(Hashes keys, bool adds) const {
  const uint64_t needed = 2 * growth_for(keys.size());  // A merge may start before the add does.
  const bool is_behind = adds && stack_->is_behind(needed);
  const bool is_gaining = adds && stack_->is_gaining(2 * recent_->size() > recent_->most_entries());
  std::vector<Entry> cold;
  if (stack_->looks_cold()) {
    cold.reserve(keys.size());
    for (const Hash key : keys) cold.push_back(coding_.entry_of(key));
  }
  if (!is_behind && !is_gaining && cold.empty()) return {};
  return [stack = stack_, is_behind, is_gaining, needed, cold = std::move(cold)] {
    if (is_behind) stack->catch_up(needed);
    if (is_gaining) std::this_thread::sleep_for(kAddDelay);
    stack->fetch(cold);
  };
}

void SpillingTable::describe(Guards& guards) const {
  const std::shared_ptr<const Layers> layers = stack_->layers();
  for (const Layer& layer : *layers) {
    if (!layer.run) continue;
    const SortedBloom& guard = layer.run->guard();
    guards.bits += 8 * guard.bytes();
    guards.bits_set += guard.fill() * static_cast<double>(8 * guard.bytes());
    guards.fp_rate += (1 - guards.fp_rate) * guard.fp_rate();
    guards.disk_bytes += layer.file->size();
  }
  if (guards.damage.empty()) guards.damage = stack_->damage();
  if (guards.failure.empty()) guards.failure = stack_->failure();
}

void SpillingTable::upkeep() {
  const Budget& shared = spill_.recent_keys();
  const bool is_idle = seconds_unwritten_ >= kIdleSeconds;
  if (!is_idle) ++seconds_unwritten_;
  if (is_idle && recent_->most_entries() > kSmallTable &&
      (has_runs() || shared.used() > shared.limit() / 4))
    push_recent(0);
  if (!has_runs()) return;
  seconds_unpushed_ = std::min(seconds_unpushed_ + 1, kIdleSeconds);
  if (seconds_unpushed_ > 2) stack_->take_spare();
  stack_->start_work();
  if (seconds_unread_ > kIdleSeconds || ++seconds_unread_ <= kIdleSeconds) return;
  const auto release = [layers = stack_->layers()] {
    for (const Layer& layer : *layers) {
      if (layer.run) layer.run->release_pages();
    }
  };
  spill_.workers().submit(release, "free");
}

/// The cursor is a place, and a piece has every key from there up to the next.
uint64_t SpillingTable::save(uint64_t cursor, Writer& out) const {
  constexpr uint64_t kEntriesPerPiece = 16384;
  const MutexLock lock(saving_);
  const std::shared_ptr<const Layers> layers = stack_->layers();
  uint64_t entries = recent_->size();
  for (const Layer& layer : *layers) entries += layer.size();
  const uint64_t span = UINT64_MAX / (entries / kEntriesPerPiece + 1);
  const uint64_t last = span >= UINT64_MAX - 1 - cursor ? UINT64_MAX : cursor + span;
  std::vector<std::unique_ptr<Reading>> readings;
  for (const Layer& layer : *layers) readings.push_back(layer.read(cursor, last));
  readings.push_back(recent_->read(cursor, last));
  const auto present = merge(std::move(readings), true);
  Writer keys;
  for (Entries some; !(some = present->next()).empty();) {
    char* const to = keys.extend(some.size_bytes());
    for (size_t i = 0; i < some.size(); ++i) store(to + i * sizeof(Hash), coding_.key_of(some[i]));
  }
  out.put_text(keys.bytes());
  return last == UINT64_MAX ? kSaved : last + 1;
}

std::vector<Hash> SpillingTable::keys_in(Reader& piece) {
  Reader in(piece.get_text());
  std::vector<Hash> keys;
  while (!in.done()) keys.push_back({in.get<uint64_t>(), in.get<uint64_t>()});
  return keys;
}

void SpillingTable::load(Reader& piece) { insert_all(keys_in(piece)); }

void SpillingTable::save_runs(Writer& out, Attachments& attachments) {
  const MutexLock lock(saving_);
  if (recent_->size() != 0) push_recent(recent_->most_entries());
  const std::shared_ptr<const Layers> layers = stack_->layers();
  out.put(coding_.salt, count_, static_cast<uint32_t>(layers->size()));
  for (const Layer& layer : *layers) {
    out.put(layer.file->id());
    const auto make_durable = [stack = stack_, file = layer.file] {
      if (file->size() == 0) stack->flush();
      file->sync();
    };
    attachments.push_back({layer.file, make_durable});
  }
}

void SpillingTable::load_runs(Reader& in) {
  expect_stored(recent_->size() == 0 && !has_runs(), "a list of runs for a table that has keys");
  in.into(coding_.salt, count_);
  for (uint32_t left = in.get_count(sizeof(uint64_t)); left > 0; --left) {
    const auto file = spill_.listed_run(filter_, in.get<uint64_t>());
    stack_->push({file, nullptr, std::make_shared<Run>(file)});
  }
}

}  // namespace bloomgauge::exact
