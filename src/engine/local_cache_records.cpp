// How a LocalCache is written to records and read back.
//
// The entries are the truth. Once they are loaded, every one is put in the guard, so stored cells
// matter only for the stale keys of a Bloom filter, and no other kind stores any.

#include <algorithm>

#include "base/units.h"
#include "engine/local_cache.h"
#include "engine/policy.h"

namespace bloomgauge {

void LocalCache::write_guard(Writer& out, const Guard& guard) {
  out.put(Op::Guard, guard.id(), guard.size().capacity);
  guard.size().shape.write(out);
}

void LocalCache::replay_guard(Reader& in) {
  in.into(last_guard_id_);
  Guard::Size size{.capacity = in.get<uint64_t>()};
  size.shape = Shape::read(in);
  expect_stored(
      size.capacity >= 1 && size.capacity < kMostKeys && size.shape.kind() == settings_.kind,
      "a filter that does not fit its cache");
  guard_.reset();
  charge(bytes() + size.shape.bytes());
  guard_.emplace(last_guard_id_, size);
}

void LocalCache::write_entries(Writer& out, std::span<const Entry> entries) {
  size_t size = 0;
  for (const Entry& entry : entries) size += entry.packed_size();
  out.put(Op::Put, static_cast<uint32_t>(size));
  char* at = out.extend(size);
  for (const Entry& entry : entries) entry.pack(std::exchange(at, at + entry.packed_size()));
}

void LocalCache::replay_entries(Reader& in) {
  std::vector<Entry> entries;
  std::vector<Hash> hashes;
  for (std::string_view packed = in.get_text(); !packed.empty();) {
    entries.push_back(Entry::take(packed));
    hashes.push_back(hash_key(entries.back().key, seed()));
  }
  EntryStore::Edit edit(store_);
  store_.visit(hashes, {}, [&](size_t i) { edit.put(hashes[i], entries[i]); });
  edit.commit(seed());
  ever_.add(hashes);
}

void LocalCache::write_erasures(Writer& out, Keys keys) {
  if (keys.empty()) return;
  out.put(Op::Invalidate, static_cast<uint32_t>(keys.size()));
  for (const std::string_view key : keys) out.put_text(key);
}

void LocalCache::replay_erasures(Reader& in) {
  std::vector<std::string_view> keys(in.get_count(4));
  for (std::string_view& key : keys) key = in.get_text();
  const std::vector<Hash> hashes = hash_keys(keys, seed());
  EntryStore::Edit edit(store_);
  store_.visit(hashes, {}, [&](size_t i) { edit.erase(hashes[i], keys[i]); });
  edit.commit(seed());
  if (!can_remove(settings_.kind)) {
    guard_->add(hashes);
    guard_->note_departures(hashes);
  }
}

void LocalCache::write_tallies(Writer& out) const {
  write_stats(out);
  meter_.write(out);
}

Resource::Pieces LocalCache::save(Writer& out) const {
  write_guard(out, *guard_);
  const bool has_stale_bits = guard_->has_departures();
  out.put(Op::Observations, has_stale_bits);
  ever_.write(out);
  if (has_stale_bits) guard_->write_observations(out);
  return [this, guard_id = guard_->id(), cells = has_stale_bits ? 0 : Table::kSaved,
          shard = size_t{0}, cursor = uint64_t{0}](Writer& piece) mutable {
    if (cells != Table::kSaved && guard_->id() == guard_id) {
      piece.put(Op::Cells);
      cells = guard_->table().save(cells, piece);
      return true;
    }
    constexpr uint64_t kPieceBytes = 256 * kKiB;
    const uint64_t step =
        std::min<uint64_t>(256, kPieceBytes * store_.size() / (store_.content_bytes() + 1) + 1);
    std::vector<Entry> entries;
    for (uint64_t size = 0; shard < EntryStore::kShards && size < kPieceBytes;) {
      const size_t listed = entries.size();
      cursor = store_.list(shard, cursor, step, entries);
      for (size_t i = listed; i < entries.size(); ++i) size += entries[i].packed_size();
      if (cursor == EntryStore::kListed) {
        ++shard;
        cursor = 0;
      }
    }
    if (!entries.empty()) write_entries(piece, entries);
    return shard < EntryStore::kShards;
  };
}

void LocalCache::replay(Op op, Reader& in) {
  if (!guard_ && op != Op::Guard) reject(op);
  switch (op) {
    case Op::Settings:
      replay_settings(in);
      break;
    case Op::Guard:
      replay_guard(in);
      break;
    case Op::Observations: {
      const bool has_stale_bits = in.get<bool>();
      ever_.read(in);
      if (has_stale_bits) guard_->read_observations(in);
      break;
    }
    case Op::Tallies:
      read_stats(in);
      meter_.read(in);
      break;
    case Op::Cells:
      if (can_remove(settings_.kind)) reject(op);
      guard_->table().load(in);
      break;
    case Op::Put:
      replay_entries(in);
      break;
    case Op::Invalidate:
      replay_erasures(in);
      break;
    default:
      reject(op);
  }
  charge(bytes());
}

void LocalCache::finish_loading() {
  expect_stored(guard_.has_value(), "no filter for the cache");
  for (size_t shard = 0; shard < EntryStore::kShards; ++shard) guard_->add(hashes_in(shard));
  guard_->table().recount();
  settle(bytes());
}

}  // namespace bloomgauge
