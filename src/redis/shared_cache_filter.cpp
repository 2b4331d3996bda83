// How a SharedCache keeps this sidecar's filter whole: by following the log, and by rebuilding.

#include <algorithm>

#include "base/finally.h"
#include "base/log.h"
#include "redis/shared_cache.h"

namespace bloomgauge::redis {

using std::chrono::steady_clock;

bool SharedCache::is_trusted() const {
  return front_ && front_->gaps == gaps_ &&
         steady_clock::now() - caught_up_ < std::chrono::milliseconds(kMostLag);
}

void SharedCache::learn(Hashes hashes) {
  if (put_during_rebuild_) {
    put_during_rebuild_->insert(put_during_rebuild_->end(), hashes.begin(), hashes.end());
  }
  if (!front_ || hashes.empty()) return;
  front_->guard.add(hashes);
  front_->keys.add(hashes);
  settle(front_->guard.bytes() + front_->keys.bytes());
}

void SharedCache::read_log(const Definition& definition) {
  const std::lock_guard turn(
      log_mutex_);  // Also lets the two fields that only this writes be read.
  const PutLog log = log_of(definition.incarnation);
  for (bool at_end = false; !at_end;) {
    const auto asked = steady_clock::now();
    const auto page =
        log_incarnation_ == definition.incarnation ? log.after(position_) : std::nullopt;
    std::unique_lock lock(lock_);
    if (page) {
      learn(page->hashes);
      position_ = page->last;
      at_end = page->is_end;
      if (at_end) caught_up_ = asked;
      continue;
    }
    ++gaps_;
    log_incarnation_ = 0;
    lock.unlock();
    const auto end = log.end();
    if (!end) return;
    lock.lock();
    log_incarnation_ = definition.incarnation;
    position_ = *end;
  }
}

void SharedCache::catch_up() try {
  if (const auto definition = known()) read_log(*definition);
} catch (const Error&) {
  // The filter is no longer trusted, and each request meets the store's error for itself.
}

std::vector<Hash> SharedCache::stored_hashes(uint64_t seed, Reservation& memory) const {
  const size_t prefix = value_key("").size();
  std::vector<Hash> hashes;
  const auto gather = [&](std::span<const Reply> keys) {
    if (!memory.try_grow(keys.size() * 2 * sizeof(Hash))) {
      throw Error(Fault::NoRoom, "the keys of cache {} do not fit; raise --max-memory", name());
    }
    for (const Reply& key : keys) {
      const std::string_view text = key.text;
      hashes.push_back(hash_key(text.substr(std::min(prefix, text.size())), seed));
    }
  };
  store().while_keys_stay([&] { store().scan(value_key("*"), gather); });
  std::sort(hashes.begin(), hashes.end(),
            [](Hash a, Hash b) { return std::pair(a.low, a.high) < std::pair(b.low, b.high); });
  hashes.erase(std::unique(hashes.begin(), hashes.end()), hashes.end());
  return hashes;
}

/// Returns the number of live keys. The caller holds rebuild_mutex_.
uint64_t SharedCache::build_front(bool keeps_size) {
  const Definition definition = ready();
  const Settings& settings = definition.settings;
  read_log(definition);
  std::unique_lock lock(lock_);
  const uint64_t gaps = gaps_;
  const bool is_following = log_incarnation_ == definition.incarnation;
  std::optional<Guard::Size> size;
  if (keeps_size && front_ && front_->settings == settings) size = front_->guard.size();
  put_during_rebuild_.emplace();
  lock.unlock();
  const Finally ending([this] {
    const std::lock_guard ending_lock(lock_);
    put_during_rebuild_.reset();
  });

  Reservation memory(environment_.memory);
  const std::vector<Hash> live = stored_hashes(settings.seed, memory);
  if (!size || size->capacity < live.size()) size = Guard::size_for(settings, live.size());
  if (!memory.try_grow(size->shape.bytes())) {
    throw Error(Fault::NoRoom, "the filter of cache {} does not fit; raise --max-memory", name());
  }
  Front front{Guard(0, *size), {}, settings, gaps, live.size()};
  front.guard.add(live);
  front.keys.add(live);

  const std::lock_guard final_lock(lock_);
  if (!is_following || gaps_ != gaps) {
    throw Error(Fault::Unavailable, "cache {} changed during the rebuild; try again", name());
  }
  if (front_) {
    count(Event::Rebuild, 1);
    count(Event::Growth, size->capacity > front_->guard.size().capacity ? 1 : 0);
    log::info("cache_rebuilt",
              {{"filter", name()}, {"live_keys", live.size()}, {"capacity", size->capacity}});
  }
  front_ = std::move(front);
  learn(std::exchange(put_during_rebuild_, std::nullopt).value_or(std::vector<Hash>()));
  settle(front_->guard.bytes() + front_->keys.bytes());
  return live.size();
}

uint64_t SharedCache::rebuild() {
  about_to_block();
  const std::lock_guard turn(rebuild_mutex_);
  return build_front(true);
}

bool SharedCache::is_rebuild_due() const {
  if (!front_ || front_->gaps != gaps_ || front_->settings.capacity != settings_.capacity ||
      front_->settings.fp_rate != settings_.fp_rate) {
    return true;
  }
  const uint64_t keys = front_->keys.count();
  return keys > front_->keys_at_first && front_->guard.is_nearly_full(keys, settings_.fp_rate);
}

void SharedCache::rebuild_if_due() try {
  if (!known() || now() < next_rebuild_) return;
  const std::lock_guard turn(rebuild_mutex_);
  if (const std::shared_lock lock(lock_); !is_rebuild_due()) return;
  build_front(false);
} catch (const Error& error) {
  next_rebuild_ = now() + (error.fault() == Fault::NoRoom ? kMinute : 2 * kSecond);
  log::warning("rebuild_postponed", {{"filter", name()}, {"reason", error.what()}});
}

}  // namespace bloomgauge::redis
