#include "filter/filter_records.h"

#include <algorithm>

namespace bloomgauge {

void write_list(Writer& out, const Generations& list) {
  out.put(Op::List, static_cast<uint8_t>(list.size()));
  for (const Generation& generation : list) generation.write(out);
  if (!broken_target(list)) return;
  out.put(Op::BrokenTargets);
  for (const Generation& generation : list) out.put(generation.broken_target);
}

Generations read_list(Reader& in, Kind kind) {
  Generations list(in.get<uint8_t>());
  expect_stored(!list.empty() && list.size() <= kMostGenerations, "an impossible generation count");
  for (size_t i = 0; i < list.size(); ++i) {
    list[i] = Generation::read(in);
    // Format version 1 gave an exact table a size.
    if (list[i].shape.layout == Layout::Exact) list[i].shape.cells = 1;
    const bool follows_on =
        i == 0 || (list[i].id > list[i - 1].id && list[i].epoch >= list[i - 1].epoch &&
                   (list[i - 1].retired || !list[i].retired));
    expect_stored(follows_on && list[i].shape.kind() == kind, "generations out of order");
  }
  expect_stored(
      std::none_of(list.begin(), list.end(),
                   [&](const Generation& g) { return g.retired && g.epoch == list.back().epoch; }),
      "no open generation");
  return list;
}

void write_keys(Writer& out, Op op, Hashes hashes, const Homes& homes, const Generations& list) {
  const bool one_home =
      std::equal(homes.begin() + (homes.empty() ? 0 : 1), homes.end(), homes.begin());
  // The observer reads only the low half of a hash, so the tables decide whether both are stored.
  const auto reads_half = [&](uint8_t home) {
    return home == kNoHome || list[home].shape.halves_read() == Halves::Low;
  };
  const size_t home_count = one_home ? std::min<size_t>(1, homes.size()) : homes.size();
  const bool halves = std::all_of(homes.data(), homes.data() + home_count, reads_half);
  out.reserve(out.size() + hashes.size() * (halves ? 8 : 16) + home_count + 64);
  out.put(op, list.back().keys, halves, one_home, static_cast<uint32_t>(hashes.size()));
  write_hashes(out, halves ? Halves::Low : Halves::Both, hashes);
  out.put_raw({reinterpret_cast<const char*>(homes.data()), home_count});
}

StoredKeys read_keys(Reader& in, const Generations& list) {
  StoredKeys keys{.newest_keys = in.get<uint64_t>()};
  const size_t width = in.get<bool>() ? 8 : 16;
  const bool one_home = in.get<bool>();
  const size_t count = in.get_count(width);
  keys.hashes.resize(count);
  read_hashes(in, width == 8 ? Halves::Low : Halves::Both, keys.hashes);
  const std::string_view stored = in.get_raw(one_home ? std::min<size_t>(1, count) : count);
  Homes& homes = keys.homes;
  homes.assign(stored.begin(), stored.end());
  const auto listed = [&](uint8_t home) { return home == kNoHome || home < list.size(); };
  expect_stored(std::all_of(homes.begin(), homes.end(), listed) && keys.newest_keys < kMostKeys,
                "keys for a generation that is not there");
  homes.resize(count, homes.empty() ? kNoHome : homes.front());
  return keys;
}

}  // namespace bloomgauge
