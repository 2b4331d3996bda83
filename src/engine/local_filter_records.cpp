// How a LocalFilter is written to records and read back.

#include <algorithm>

#include "engine/local_filter.h"

namespace bloomgauge {

void LocalFilter::write_list(Writer& out, const Generations& list) {
  out.put(Op::List, static_cast<uint8_t>(list.size()));
  for (const Generation& generation : list) generation.write(out);
  if (!broken_target(list)) return;
  out.put(Op::BrokenTargets);
  for (const Generation& generation : list) out.put(generation.broken_target);
}

void LocalFilter::replay_list(Reader& in) {
  Generations list(in.get<uint8_t>());
  expect_stored(!list.empty() && list.size() <= kMostGenerations, "an impossible generation count");
  for (size_t i = 0; i < list.size(); ++i) {
    list[i] = Generation::read(in);
    const bool follows_on =
        i == 0 || (list[i].id > list[i - 1].id && list[i].epoch >= list[i - 1].epoch &&
                   (list[i - 1].retired || !list[i].retired));
    expect_stored(follows_on && list[i].shape.kind() == settings_.kind, "generations out of order");
  }
  expect_stored(
      std::none_of(list.begin(), list.end(),
                   [&](const Generation& g) { return g.retired && g.epoch == list.back().epoch; }),
      "no open generation");
  chain_ = relisted(chain_, std::move(list));
  observer_.follow(chain_.generations(), settings_);
}

void LocalFilter::write_keys(Writer& out, Op op, Hashes hashes, const Homes& homes) const {
  const Generations& list = chain_.generations();
  const bool one_home =
      std::equal(homes.begin() + (homes.empty() ? 0 : 1), homes.end(), homes.begin());
  // The observer reads only the low half of a hash.
  const auto reads_half = [&](uint8_t home) {
    return home == kNoHome || list[home].shape.halves_read() == Halves::Low;
  };
  const size_t home_count = one_home ? std::min<size_t>(1, homes.size()) : homes.size();
  const bool halves = std::all_of(homes.data(), homes.data() + home_count, reads_half);
  out.reserve(out.size() + hashes.size() * (halves ? 8 : 16) + home_count + 64);
  out.put(op, list.back().keys, halves, one_home, static_cast<uint32_t>(hashes.size()));
  if (halves) {
    char* at = out.extend(hashes.size() * 8);
    for (size_t i = 0; i < hashes.size(); ++i) store(at + i * 8, hashes[i].low);
  } else {
    out.put_raw({reinterpret_cast<const char*>(hashes.data()), hashes.size_bytes()});
  }
  out.put_raw({reinterpret_cast<const char*>(homes.data()), home_count});
}

void LocalFilter::replay_keys(Op op, Reader& in) {
  const auto newest_keys = in.get<uint64_t>();
  const size_t width = in.get<bool>() ? 8 : 16;
  const bool one_home = in.get<bool>();
  std::vector<Hash> hashes(in.get_count(width));
  const char* at = in.get_raw(hashes.size() * width).data();
  for (size_t i = 0; i < hashes.size(); ++i, at += width) {
    hashes[i] = {load<uint64_t>(at), width == 8 ? 0 : load<uint64_t>(at + 8)};
  }
  const std::string_view stored =
      in.get_raw(one_home ? std::min<size_t>(1, hashes.size()) : hashes.size());
  Homes homes(stored.begin(), stored.end());
  const auto listed = [this](uint8_t home) {
    return home == kNoHome || home < chain_.generations().size();
  };
  expect_stored(std::all_of(homes.begin(), homes.end(), listed) && newest_keys < kMostKeys,
                "keys for a generation that is not there");
  homes.resize(hashes.size(), homes.empty() ? kNoHome : homes.front());

  if (op == Op::Remove) {
    chain_.replay_remove(hashes, homes);
    observer_.remove(hashes, homes);
    return;
  }
  chain_.replay_add(hashes, homes, newest_keys);
  chain_.drop_older_copies(hashes, homes);
  observer_.replay_add(hashes, homes);
}

void LocalFilter::write_tallies(Writer& out) const {
  write_skip_tallies(out);
  meter_.write(out);
}

void LocalFilter::read_tallies(Reader& in) {
  read_skip_tallies(in);
  meter_.read(in);
}

Resource::Pieces LocalFilter::save(Writer& out) const {
  write_list(out, chain_.generations());
  out.put(Op::Observations);
  observer_.write(out);
  // A table that is empty now, or is made later, gets all its keys from the records that follow.
  std::vector<uint64_t> ids;
  for (const Generation& generation : chain_.generations()) {
    if (chain_.find_table(generation.id)->fill() != 0) ids.push_back(generation.id);
  }
  return
      [this, ids, cursor = uint64_t{0}, reply = std::optional<uint64_t>(0)](Writer& piece) mutable {
        if (ids.empty()) {
          if (reply) reply = replies_.save(*reply, piece);
          return reply.has_value();
        }
        const Table* table = chain_.find_table(ids.back());
        if (table != nullptr) piece.put(Op::Cells, ids.back());
        cursor = table != nullptr ? table->save(cursor, piece) : Table::kSaved;
        if (cursor == Table::kSaved) {
          ids.pop_back();
          cursor = 0;
        }
        return true;
      };
}

void LocalFilter::replay(Op op, Reader& in) {
  if (chain_.generations().empty() && op != Op::List) reject(op);
  switch (op) {
    case Op::Settings:
      replay_settings(in);
      break;
    case Op::List:
      replay_list(in);
      break;
    case Op::BrokenTargets:
      chain_ = chain_.relisted(with_broken_targets(chain_.generations(), in));
      break;
    case Op::Observations:
      observer_.read(in);
      break;
    case Op::Tallies:
      read_tallies(in);
      break;
    case Op::Cells: {
      Table* table = chain_.find_table(in.get<uint64_t>());
      if (table == nullptr) refuse_stored("cells for a generation that is not there");
      table->load(in);
      break;
    }
    case Op::Add:
    case Op::Remove:
      replay_keys(op, in);
      break;
    case Op::Reply:
      replies_.replay(in);
      replies_.expire(now());
      break;
    default:
      reject(op);
  }
  charge(chain_.bytes() + observer_.bytes() + replies_.bytes());
}

void LocalFilter::finish_loading() {
  expect_stored(!chain_.generations().empty(), "no generations");
  for (size_t place = 0; place < chain_.generations().size(); ++place)
    chain_.table(place).recount();
  chain_.refresh();
  follow_list();
  pass_time(false);
  newest_at_upkeep_ = chain_.generations().back();
}

}  // namespace bloomgauge
