#include "redis/shared_cache.h"

#include <algorithm>

#include "base/units.h"

namespace bloomgauge::redis {
namespace {

constexpr size_t kKeysAtOnce = 1024;
/// Values are charged only as they are received, so few bytes of them are fetched at a time.
constexpr uint64_t kValueBytesAtOnce = kMiB;

/// Calls `work` with each part of `all` that goes in one round trip.
template <class Item, class Work>
void in_parts(std::span<const Item> all, Work work) {
  for (size_t start = 0; start < all.size(); start += kKeysAtOnce) {
    work(all.subspan(start, std::min(kKeysAtOnce, all.size() - start)));
  }
}

}  // namespace

void SharedCache::require_supported(const Settings& settings) const {
  const auto require = [](bool supported, std::string_view setting, std::string_view instead) {
    if (!supported) {
      throw Error(Fault::Invalid, "a shared cache cannot have {}; {}", setting, instead);
    }
  };
  require(settings.kind == Kind::Bloom, fmt::format("kind {}", name_of(settings.kind)),
          "use kind bloom");
  require(settings.when_full == WhenFull::Grow,
          fmt::format("when_full {}", name_of(settings.when_full)), "use when_full grow");
  require(settings.max_bytes == 0, "max_bytes", "give it a ttl, and the store a maxmemory");
}

void SharedCache::require_available() const {
  // Asking the store again changes only what this sidecar knows of it.
  const_cast<SharedCache*>(this)->ready();
}

std::string SharedCache::value_key(std::string_view key) const {
  return fmt::format("{}{}/values/{}", kKeyPrefix, name(), key);
}

void SharedCache::build(Definition& definition) {
  vet(definition);
  log_of(definition.incarnation).create();
}

void SharedCache::vet(const Definition& next) {
  const uint64_t bytes = Guard::size_for(next.settings, 0).shape.bytes();
  if (bytes > memory_ceiling()) {
    throw Error(Fault::NoRoom,
                "the filter of cache {} needs {} in each sidecar; raise --max-memory, or ask for "
                "less",
                name(), format_size(bytes));
  }
}

void SharedCache::clear() {
  store().while_keys_stay([this] { store().erase_all(value_key("*")); });
}

/// A log that was lost is not made again. A new incarnation takes its place, with the same values.
bool SharedCache::follow(const Definition& definition) {
  if (log_of(definition.incarnation).end()) return true;
  Definition next = definition;
  next.incarnation = random_word() | 1;
  next.succeeds = true;
  log_of(next.incarnation).create();
  if (!store().swap(name(), definition, next)) demolish(next.incarnation);
  return false;
}

/// One byte a key: zero if it is surely absent.
std::vector<uint8_t> SharedCache::pass_filter(Keys keys, const Definition& definition) {
  const std::vector<Hash> hashes = hash_keys(keys, definition.settings.seed);
  std::shared_lock lock(lock_);
  const bool trusted = is_trusted() && log_incarnation_ == definition.incarnation;
  std::vector<uint8_t> passed(keys.size(), trusted ? 0 : 1);
  if (!trusted || !front_) return passed;
  const Table& table = front_->guard.table();
  table.find(hashes, passed, 1);
  if (std::find(passed.begin(), passed.end(), 1) != passed.end()) about_to_block();
  Evidence evidence;
  front_->guard.judge(hashes, passed, evidence);
  const double fp_rate = table.fp_rate();
  lock.unlock();
  count(meter_.observe(evidence, fp_rate, fp_rate, now()));
  return passed;
}

/// What a bounded read shows of a value.
struct SharedCache::Glimpse {
  bool needs_get = false;
  uint64_t size = 0;  ///< Zero if it may be absent.
  Reply value;
};

/// Fetches the short values, and measures the long ones. A lone value needs neither.
std::vector<SharedCache::Glimpse> SharedCache::glimpse(Keys keys, std::span<const uint8_t> passed) {
  constexpr size_t kLong = kValueBytesAtOnce / kKeysAtOnce;
  std::vector<Glimpse> glimpses(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) glimpses[i].needs_get = passed[i] != 0;
  if (std::count(passed.begin(), passed.end(), 1) < 2) return glimpses;
  const std::string last_byte = std::to_string(kLong - 1);
  std::vector<Glimpse*> asked;
  std::vector<Command> commands;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (passed[i] == 0) continue;
    asked.push_back(&glimpses[i]);
    commands.push_back(Command::reading({"GETRANGE", value_key(keys[i]), "0", last_byte}));
  }
  std::vector<Reply> starts = store().client().run(commands);
  std::vector<Glimpse*> long_ones;
  std::vector<Command> lengths;
  for (size_t i = 0; i < asked.size(); ++i) {
    if (starts[i].text.size() == kLong) {
      long_ones.push_back(asked[i]);
      lengths.push_back(Command::reading({"STRLEN", commands[i].words[1]}));
    } else if (!starts[i].text.empty()) {
      *asked[i] = {.value = std::move(starts[i])};
    }
  }
  const std::vector<Reply> sizes = store().client().run(lengths);
  for (size_t i = 0; i < sizes.size(); ++i) long_ones[i]->size = sizes[i].number();
  return glimpses;
}

void SharedCache::get_some(Keys keys, std::span<const uint8_t> passed, const Receiver& receive,
                           CacheStats& stats) {
  const std::vector<Glimpse> glimpses = glimpse(keys, passed);
  for (size_t next = 0; next < keys.size();) {
    std::vector<Command> commands;
    size_t end = next;
    for (uint64_t bytes = 0; end < keys.size() && bytes < kValueBytesAtOnce; ++end) {
      if (glimpses[end].needs_get)
        commands.push_back(Command::reading({"GET", value_key(keys[end])}));
      bytes += glimpses[end].size;
    }
    const std::vector<Reply> values = store().client().run(commands);
    for (auto fetched = values.begin(); next < end; ++next) {
      const Reply& value = glimpses[next].needs_get ? *fetched++ : glimpses[next].value;
      if (passed[next] == 0) {
        ++stats.bloom_misses;
        receive(Outcome::BloomMiss, {});
      } else {
        ++(value.is_nil() ? stats.misses : stats.hits);
        receive(value.is_nil() ? Outcome::MissBloomFp : Outcome::Hit, value.text);
      }
    }
  }
}

void SharedCache::get(Keys keys, const Receiver& receive) {
  const std::vector<uint8_t> passed = pass_filter(keys, ready());
  CacheStats batch;
  in_parts(keys, [&](Keys part) {
    get_some(part, std::span(passed).subspan(part.data() - keys.data(), part.size()), receive,
             batch);
  });
  count_lookups(batch);
}

void SharedCache::put(std::span<const Put> puts) try {
  about_to_block();
  in_parts(puts, [this](std::span<const Put> part) { put_some(part); });
  accepted_write();
  count(Event::Add, puts.size());
} catch (const Error& error) {
  if (error.fault() == Fault::NoRoom) note_refusal(error);
  throw;
}

void SharedCache::put_some(std::span<const Put> puts) {
  const Definition definition = ready();
  std::vector<Command> commands;
  for (const Put& put : puts) {
    Words words{"SET", value_key(put.key), std::string(put.value)};
    if (const Millis ttl = put.ttl != 0 ? put.ttl : definition.settings.ttl; ttl != 0) {
      words.insert(words.end(), {"PX", std::to_string(ttl)});
    }
    commands.push_back(Command::writing(std::move(words)));
  }
  const std::vector<Reply> replies = store().client().try_run(commands);
  std::vector<std::string_view> stored;
  for (size_t i = 0; i < puts.size(); ++i) {
    if (!replies[i].is_error()) stored.push_back(puts[i].key);
  }
  try {
    if (!stored.empty()) log_puts(stored, definition);
  } catch (const Error& error) {
    // A value that the log does not name would be a hit on some sidecars only.
    if (error.fault() == Fault::NoRoom) erase(stored);
    throw;
  }
  for (const Reply& reply : replies) store().client().checked(reply);
}

void SharedCache::log_puts(Keys keys, Definition definition) {
  // Each turn after the first follows a reset, or the loss of the log.
  for (;;) {
    const std::vector<Hash> hashes = hash_keys(keys, definition.settings.seed);
    std::shared_lock reading(lock_);
    const auto position = log_incarnation_ == definition.incarnation ? position_ : "";
    reading.unlock();
    if (log_of(definition.incarnation).append(hashes, position)) {
      const std::lock_guard lock(lock_);
      if (log_incarnation_ == definition.incarnation) learn(hashes);
      return;
    }
    try {
      const uint64_t before = std::exchange(definition, refresh()).incarnation;
      if (definition.incarnation == before) throw lost("the log");
    } catch (const Error&) {
      if (is_gone()) erase(keys);
      throw;
    }
  }
}

uint64_t SharedCache::erase(Keys keys) {
  uint64_t erased = 0;
  in_parts(keys, [&](Keys part) {
    std::vector<Command> commands;
    for (const std::string_view key : part) {
      commands.push_back(Command::writing({"UNLINK", value_key(key)}));
    }
    for (const Reply& reply : store().client().run(commands)) erased += reply.number();
  });
  return erased;
}

void SharedCache::invalidate(Keys keys) {
  about_to_block();
  ready();
  count(Event::Remove, erase(keys));
}

void SharedCache::describe_data(Status& status) const {
  status.cache = {stats()};
  status.filter_trusted = is_trusted();
  status.capacity = settings_.capacity;
  if (!front_) return;
  const Table& table = front_->guard.table();
  status.n = front_->keys.count();
  status.capacity = front_->guard.size().capacity;
  status.m = table.shape().cells;
  status.k = table.shape().probes();
  status.fill = table.fill();
  status.estimated_fp_rate = table.fp_rate();
  status.measured = meter_.read(table.fp_rate(), now());
  status.memory_bytes += meter_.bytes();
}

}  // namespace bloomgauge::redis
