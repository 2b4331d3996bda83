// How a LocalCache replaces its guard: on request, on a change of settings, or ahead of saturation.

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "base/units.h"
#include "engine/local_cache.h"

namespace bloomgauge {
namespace {

/// A cache this small is rebuilt in the moment that it fills, with no need to start early.
constexpr uint64_t kInstantRebuild = 4096;

}  // namespace

std::vector<Hash> LocalCache::rebuilt_part(Hashes hashes) const {
  std::vector<Hash> part;
  std::copy_if(hashes.begin(), hashes.end(), std::back_inserter(part),
               [this](Hash hash) { return EntryStore::shard_of(hash) < rebuild_->next_shard; });
  return part;
}

std::vector<Hash> LocalCache::hashes_in(size_t shard) const {
  constexpr size_t kStep = 1024;  // Entries are hashed while they are still in the CPU's cache.
  std::vector<Hash> hashes;
  hashes.reserve(store_.size_of(shard));
  std::vector<Entry> entries;
  for (uint64_t cursor = 0; cursor != EntryStore::kListed; entries.clear()) {
    cursor = store_.list(shard, cursor, kStep, entries);
    for (const Entry& entry : entries) hashes.push_back(hash_key(entry.key, seed()));
  }
  return hashes;
}

void LocalCache::start_rebuild(const Settings& settings, const Guard::Size& size,
                               std::string_view reason) {
  charge(bytes() + size.shape.bytes());
  const uint64_t room = guard_->size().capacity - std::min(guard_->size().capacity, keys_held());
  rebuild_ = {.guard = Guard(++last_guard_id_, size),
              .settings = settings,
              .reason = reason,
              .keys_per_put =
                  2 * static_cast<double>(store_.size() + room) / static_cast<double>(room + 1)};
  settle(bytes());
}

/// One step of the rebuild. If it throws, the rebuild has been given up.
void LocalCache::rebuild_shard() {
  try {
    // Memory first, a piece a step: the first shard would otherwise wait for all of it.
    const std::span<char> cold = rebuild_->guard.table().take_cold_memory(store_.size());
    if (!cold.empty()) return warm(cold);
    sweep(rebuild_->next_shard);
    rebuild_->guard.add(hashes_in(rebuild_->next_shard));
    if (++rebuild_->next_shard == EntryStore::kShards) finish_rebuild();
  } catch (...) {
    rebuild_.reset();
    settle(bytes());
    throw;
  }
  settle(bytes());
}

void LocalCache::finish_rebuild() {
  const Settings next = rebuild_->settings;
  const double fp_rate = rebuild_->guard.table().fp_rate();
  const uint64_t capacity = rebuild_->guard.size().capacity;
  if (next.when_full != WhenFull::Saturate &&
      (fp_rate > next.fp_rate || store_.size() > capacity)) {
    if (next.when_full == WhenFull::Reject) {
      throw Error(Fault::Conflict,
                  "the cache's {} live keys do not fit a capacity of {} at {}; give a larger "
                  "capacity, or when_full grow",
                  store_.size(), capacity, format_percent(next.fp_rate));
    }
    const std::string_view reason = rebuild_->reason;
    rebuild_.reset();
    settle(bytes());
    start_rebuild(next, Guard::size_for(next, std::max(capacity, store_.size())), reason);
    return;
  }
  Writer operations;
  operations.put(Op::Settings);
  next.write(operations);
  write_guard(operations, rebuild_->guard);
  record(operations);
  count(Event::Rebuild, 1);
  count(Event::Growth, capacity > guard_->size().capacity ? 1 : 0);
  log::info("cache_rebuilt", {{"filter", name()},
                              {"reason", rebuild_->reason},
                              {"live_keys", store_.size()},
                              {"stale_keys_cleared", guard_->stale_keys(store_.size())},
                              {"capacity", capacity},
                              {"estimated_fp_rate", fp_rate}});
  settings_ = next;
  guard_ = std::move(rebuild_->guard);
  rebuild_.reset();
}

/// For a put that does not fit: starts a rebuild with room for `keys`, if the settings allow one.
void LocalCache::rebuild_for(uint64_t keys) {
  if (settings_.when_full != WhenFull::Grow) {
    throw Error(Fault::NoRoom,
                "the cache's filter is full, with {} live and {} stale keys for a capacity of {}, "
                "and when_full is reject; POST .../rebuild to clear the stale ones, or PATCH a "
                "larger capacity or when_full grow",
                store_.size(), guard_->stale_keys(store_.size()), guard_->size().capacity);
  }
  start_rebuild(settings_, Guard::size_for(settings_, keys), "its filter was full");
}

/// Follows a put that has succeeded, so nothing that goes wrong here may fail it.
void LocalCache::rebuild_ahead(size_t new_keys) try {
  if (!rebuild_ && settings_.when_full == WhenFull::Grow && keys_held() > kInstantRebuild) {
    if (guard_->is_nearly_full(keys_held(), settings_.fp_rate)) {
      const Guard::Size size = Guard::size_for(settings_, store_.size());
      if (size.shape.bytes() > environment_.memory.available()) return;
      start_rebuild(settings_, size, "its filter was nearly full");
    }
  } else if (rebuild_) {
    rebuild_->keys_owed += rebuild_->keys_per_put * static_cast<double>(new_keys);
    while (rebuild_ && rebuild_->keys_owed > 0) {
      rebuild_->keys_owed -= static_cast<double>(store_.size_of(rebuild_->next_shard));
      rebuild_shard();
    }
  }
} catch (const Error& error) {
  log::warning("rebuild_postponed", {{"filter", name()}, {"reason", error.what()}});
}

/// Between the steps of a long rebuild. A thread that is woken by the end of one step could lose
/// the lock to the next before it gets a core.
void LocalCache::let_others_in() const {
  if (memory_bytes() > 16 * kMiB) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

/// Lets a rebuild that is under way finish, calls `start`, and sees through any rebuild that it
/// starts. The lock is released between shards, so reads and writes go on.
void LocalCache::rebuild_in_steps(const std::function<void()>& start) {
  about_to_block();
  std::optional<uint64_t> started_id;
  for (bool done = false; !done;) {
    write([&] {
      if (guard_->id() == started_id) {
        done = true;
      } else if (rebuild_) {
        rebuild_shard();
      } else {  // Also if ours was given up or overtaken: starting again is harmless.
        start();
        started_id = last_guard_id_;
        done = !rebuild_;
      }
    });
    let_others_in();
  }
  accepted_write();
}

uint64_t LocalCache::rebuild() {
  rebuild_in_steps([this] { start_rebuild(settings_, guard_->size(), "it was asked to"); });
  const std::shared_lock lock(lock_);
  return store_.size();
}

void LocalCache::patch(const SettingsEdit& edit) {
  rebuild_in_steps([&] {
    Settings next = settings_;
    edit(next);
    settings_.validate_change_to(next);
    if (next.capacity != settings_.capacity || next.fp_rate != settings_.fp_rate ||
        next.when_full != settings_.when_full) {
      start_rebuild(next, Guard::size_for(next, store_.size()), "its settings changed");
    } else if (next != settings_) {
      Writer operations;
      operations.put(Op::Settings);
      next.write(operations);
      record(operations);
      settings_ = next;
      settle(bytes());
    }
  });
  // Down to a lower max_bytes in steps, so that no other request waits for all of it.
  for (bool over = true; over;) {
    write([&] {
      const uint64_t content = store_.content_bytes();
      over = settings_.max_bytes != 0 && content > settings_.max_bytes;
      if (!over) return;
      EntryStore::Edit eviction(store_);
      evict(eviction, std::max(settings_.max_bytes, content - std::min(content, 512 * kKiB)),
            bytes());
      commit_erasures(eviction, Event::Eviction);
    });
  }
}

}  // namespace bloomgauge
