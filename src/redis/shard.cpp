#include "redis/shard.h"

#include <algorithm>
#include <charconv>

#include "base/units.h"
#include "engine/reply_memory.h"
#include "filter/scattered_table.h"
#include "redis/shard_scripts.h"
#include "redis/store.h"

namespace bloomgauge::redis {
namespace {

using std::to_string;

uint64_t bits_in(const ShardState& state, const Generation& generation) {
  const auto found = state.bits_set.find(generation.id);
  return found != state.bits_set.end() ? found->second : 0;
}

std::string list_bytes(const ShardState& state) {
  Writer out;
  state.settings.write(out);
  out.put(state.revision, state.rotations, static_cast<uint8_t>(state.list.size()));
  for (const Generation& generation : state.list) {
    generation.write(out);
    out.put(bits_in(state, generation));
  }
  return std::string(out.bytes());
}

ShardState read_list(std::string version, std::string_view bytes) try {
  Reader in(bytes);
  ShardState state{std::move(version), Settings::read(in)};
  in.into(state.revision, state.rotations);
  state.list.resize(in.get<uint8_t>());
  expect_stored(!state.list.empty(), "no generations");
  for (Generation& generation : state.list) {
    generation = Generation::read(in);
    expect_stored(generation.shape.layout == Layout::Classic, "a table of another layout");
    state.bits_set[generation.id] = in.get<uint64_t>();
    generation.fp_rate = scattered_fp_rate(generation.shape, state.bits_set[generation.id]);
  }
  state.require_storable();
  return state;
} catch (const Error& error) {
  throw Error(Fault::Unavailable, "a shard in the store cannot be read: {}", error.what());
}

/// Each is decimal text, padded with NULs: a script would be slow to print numbers itself.
void append_positions(const ShardState& state, Hashes keys, Words& arguments) {
  constexpr size_t kWidth = 11;
  arguments.push_back(to_string(keys.size()));
  for (const Generation& generation : state.list) {
    char* at = arguments.emplace_back(keys.size() * generation.shape.k * kWidth, '\0').data();
    for (const Hash& key : keys) {
      for (uint32_t i = 0; i < generation.shape.k; ++i, at += kWidth) {
        std::to_chars(at, at + kWidth, probe_cell(generation.shape, key, i));
      }
    }
  }
}

}  // namespace

void ShardState::require_storable() const {
  for (const Generation& generation : list) {
    if (generation.shape.bytes() > Shard::kMostTableBytes) {
      throw Error(Fault::NoRoom,
                  "a shard would need a table of {}, and Redis holds at most {} in one string; "
                  "ask for less, or start afresh, larger, with PUT and ?reset=true",
                  format_size(generation.shape.bytes()), format_size(Shard::kMostTableBytes));
    }
  }
}

uint64_t ShardState::bytes() const {
  uint64_t bytes = 0;
  for (const Generation& generation : list) bytes += generation.shape.bytes();
  return bytes;
}

Shard::Shard(const std::string& name, uint64_t incarnation, uint32_t index)
    : prefix_(fmt::format("{}{{{}/{}}}/{:016x}/", kKeyPrefix, name, index, incarnation)) {}

std::string Shard::pattern(const std::string& name, uint64_t incarnation) {
  return fmt::format("{}{{{}/*}}/{:016x}/*", kKeyPrefix, name, incarnation);
}

std::string Shard::key(std::string_view part, const Generation& generation) const {
  return fmt::format("{}{}/{}", prefix_, part, generation.id);
}

std::pair<Words, Words> Shard::opening(const ShardState& state) const {
  Words keys{key("state")};
  for (const Generation& generation : state.list) keys.push_back(key("bits", generation));
  return {std::move(keys), Words{state.version, to_string(state.list.size())}};
}

void Shard::append_changes(const Generations& before, const ShardState& next, Words& keys,
                           Words& arguments) const {
  keys.push_back(key("forgotten"));
  Words last_bits;
  for (const Generation& generation : next.list) {
    if (lists(before, generation.id)) continue;
    keys.insert(keys.end(), {key("bits", generation), key("count", generation)});
    last_bits.push_back(to_string(generation.shape.cells - 1));
  }
  for (const Generation& generation : before) {
    if (lists(next.list, generation.id)) continue;
    keys.insert(keys.end(), {key("bits", generation), key("count", generation)});
  }
  arguments.push_back(to_string(last_bits.size()));
  arguments.insert(arguments.end(), last_bits.begin(), last_bits.end());
  arguments.insert(arguments.end(), {to_string(random_word()), to_string(next.list.back().keys),
                                     to_string(bits_in(next, next.list.back())), list_bytes(next)});
}

Command Shard::create(const ShardState& first) const {
  auto [keys, arguments] = opening({});
  append_changes({}, first, keys, arguments);
  return Command::calling(shard_scripts::kCreate, keys, std::move(arguments));
}

Command Shard::relist(const ShardState& state, const ShardState& next) const {
  auto [keys, arguments] = opening(state);
  arguments.push_back(to_string(state.list.back().keys));
  append_changes(state.list, next, keys, arguments);
  Command command = Command::calling(shard_scripts::kRelist, keys, std::move(arguments));
  command.repeatable = true;  // A repeat finds another version.
  return command;
}

Command Shard::survey(const ShardState& state) const {
  auto [keys, arguments] = opening(state);
  keys.push_back(key("forgotten"));
  for (const Generation& generation : state.list) keys.push_back(key("count", generation));
  Command command = Command::calling(shard_scripts::kSurvey, keys, std::move(arguments));
  command.repeatable = true;
  return command;
}

Command Shard::check(const ShardState& state, Hashes keys) const {
  auto [names, arguments] = opening(state);
  append_positions(state, keys, arguments);
  Command command = Command::calling(shard_scripts::kCheck, names, std::move(arguments));
  command.repeatable = true;
  return command;
}

Command Shard::add(const ShardState& state, Hashes keys, Limit limit,
                   const Receipt& receipt) const {
  const Generation& newest = state.list.back();
  auto [names, arguments] = opening(state);
  append_positions(state, keys, arguments);
  names.push_back(key("count", newest));
  if (!receipt.id.empty()) names.push_back(key("receipt/" + receipt.id));
  const auto older = std::count_if(state.list.begin(), state.list.end(),
                                   [&](const Generation& g) { return g.epoch != newest.epoch; });
  Writer digests;
  for (const Hash& hash : keys) digests.put(hash.low);
  arguments.insert(
      arguments.end(),
      {to_string(receipt.answered), to_string(older + 1),
       to_string(newest.keys + std::min(limit.new_keys, bloomgauge::kMostKeys)),
       to_string(std::min(newest.shape.cells, most_cells_in_use(newest.shape, limit.fp_rate))),
       state.settings.when_full == WhenFull::Reject ? "1" : "0", std::string(digests.bytes()),
       to_string(ReplyMemory::kKeptFor)});
  Command command = Command::calling(shard_scripts::kAdd, names, std::move(arguments));
  command.repeatable = !receipt.id.empty();
  return command;
}

Shard::Result Shard::read(const Reply& reply, ShardState& state) {
  const std::string& outcome = reply.at(0).text;
  if (outcome == "lost") return {Outcome::Lost};
  Result result{Outcome::Done};
  if (outcome == "full") result.outcome = Outcome::Full;
  if (outcome == "repeated") result.outcome = Outcome::Repeated;
  if (outcome == "stale") result.outcome = Outcome::Stale;
  if (reply.at(3).kind == Reply::Kind::Integer) {
    result.held = reply.at(3).number();
    result.ever = reply.at(4).number();
  } else if (reply.items.size() > 4 || state.list.empty()) {
    state = read_list(reply.at(3).text, reply.at(4).text);
  } else {
    result.answers = reply.at(3).text;
  }
  if (state.list.empty()) return {Outcome::Lost};
  Generation& newest = state.list.back();
  newest.keys = reply.at(1).number();
  state.bits_set[newest.id] = reply.at(2).number();
  newest.fp_rate = scattered_fp_rate(newest.shape, state.bits_set[newest.id]);
  return result;
}

}  // namespace bloomgauge::redis
