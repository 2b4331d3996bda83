#include "redis/log/migration.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <vector>

#include "base/text.h"
#include "base/units.h"
#include "cache/cache_records.h"
#include "redis/log/migration_filter.h"
#include "table/sharded_table.h"

namespace bloomgauge::redis {
namespace {

/// The first byte of a name's definition. Release 0.1.0 reads the definition before it creates,
/// changes or deletes anything, and fails on any first byte but its own. The rest stays as that
/// release wrote it for as long as its data is there.
enum class Stage : uint8_t { Released = 1, Claimed = 2, Moved = 3 };

/// Moves the definition on to the stage given, if it is not there yet, and returns it.
constexpr const char* kAdvance = R"lua(
local stage, found = tonumber(ARGV[1]), redis.call('GET', KEYS[1]) or ''
if (found:byte(1) or 0) >= stage then return found end
local advanced = string.char(stage) .. found:sub(2)
-- A full server lets a script go on once it has written.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], advanced)
return advanced
)lua";

std::string definition_key(const std::string& name) { return "bloomgauge:" + name; }

std::string value_prefix(const std::string& name) { return definition_key(name) + "/values/"; }

std::string put_log_key(const Released& released) {
  return fmt::format("{}/puts/{:016x}", definition_key(released.name), released.incarnation);
}

std::string advance(Client& client, const std::string& name, Stage stage) {
  const std::string number = std::to_string(static_cast<int>(stage));
  return client.run(Command::script(kAdvance, {definition_key(name)}, {number})).text;
}

bool is_at(std::string_view definition, Stage stage) {
  return definition.starts_with(static_cast<char>(stage));
}

/// Empty if the name was free or deleted.
std::optional<Released> parse(const std::string& name, std::string_view definition) {
  Reader in(definition);
  expect_stored(in.get<Stage>() <= Stage::Moved, "a format that this release does not know");
  if (in.done()) return std::nullopt;
  Released released{.name = name};
  uint64_t revision = 0;
  bool succeeds_another = false;
  bool is_deleted = false;
  in.into(released.incarnation, revision, released.rotations, released.shards, succeeds_another,
          is_deleted);
  if (is_deleted) return std::nullopt;
  released.settings = Settings::read(in);
  expect_stored(in.done() && released.shards >= 1 && released.shards <= ShardDirectory::kMostShards,
                "an impossible definition");
  released.settings.shared = false;
  return released;
}

/// Text that changes if a master restarts or is replaced, or a slot moves. Empty during a move.
std::string placement(Client& client) {
  constexpr int kFieldsBeforeEpoch = 6;
  const auto line_with = [](std::string_view lines, std::string_view word) {
    std::string_view line;
    while (!lines.empty() && line.find(word) == std::string_view::npos) line = take_line(lines);
    return line;
  };
  std::string text = "masters";
  for (const Endpoint& master : client.masters()) {
    text += line_with(client.ask(master, {"INFO", "server"}).text, "run_id:");
    if (!client.is_cluster()) break;
    const Reply nodes = client.ask(master, {"CLUSTER", "NODES"});
    std::string_view own = line_with(client.checked(nodes).text, " myself,");
    for (int field = 0; field < kFieldsBeforeEpoch; ++field) take_until(own, ' ');
    if (own.find('[') != std::string_view::npos) return "";
    text += own;
  }
  return text;
}

/// Visits every key that matches, a page at a time, or throws. A key may come twice.
void scan(Client& client, const std::string& pattern,
          const std::function<void(std::span<const Reply>)>& visit) {
  // A key that moves from a master not yet scanned to one already scanned would be missed.
  const std::string before = placement(client);
  for (const Endpoint& master : client.masters()) {
    for (std::string cursor = "0"; !before.empty();) {
      const Reply page = client.ask(master, {"SCAN", cursor, "MATCH", pattern, "COUNT", "1000"});
      visit(client.checked(page).at(1).items);
      cursor = page.at(0).text;
      if (cursor == "0") break;
    }
  }
  if (before.empty() || placement(client) != before) {
    throw Error(Fault::Unavailable,
                "keys are moving between the servers of the store at {}; try again afterwards",
                client.source());
  }
}

/// Makes one command for each key. `verb` must be safe to repeat.
std::vector<Command> for_each(std::span<const Reply> keys, const char* verb) {
  std::vector<Command> commands;
  for (const Reply& key : keys) commands.push_back(Command::idempotent({verb, key.text}));
  return commands;
}

void copy_values(Client& client, std::span<const Reply> keys, Holder& holder) {
  const size_t prefix = value_prefix(holder.name()).size();
  const std::vector<Reply> values = client.run(for_each(keys, "GET"));
  const Millis now = holder.read_time();
  const std::vector<Reply> ttls = client.run(for_each(keys, "PTTL"));
  std::vector<Entry> entries;
  for (size_t i = 0; i < keys.size(); ++i) {
    const bool expires = ttls[i].integer != -1;
    if (values[i].is_nil() || (expires && ttls[i].integer <= 0)) continue;
    entries.push_back({std::string_view(keys[i].text).substr(prefix), values[i].text,
                       expires ? now + std::min(ttls[i].integer, kLongestDuration) : kNever});
  }
  Writer out;
  write_entries(out, entries);
  replay_all(holder, out);
}

/// Release 0.1.0 acknowledges a put only once it is in the cache's log of puts, so deleting that
/// stops them at once. Its invalidations and reads consult only the definition, which it reads each
/// second, so those must be waited out.
void fence_cache(Client& client, const Released& released) {
  constexpr std::chrono::seconds kUntilNoticed{3};
  client.run(Command::writing({"UNLINK", put_log_key(released)}));
  std::this_thread::sleep_for(kUntilNoticed);
}

void replay_released_cache(Client& client, const Released& released, Holder& holder) {
  constexpr uint64_t kBytesAtOnce = 4 * kMiB;
  holder.create();
  fence_cache(client, released);
  uint64_t count = 0;
  scan(client, value_prefix(released.name) + "*", [&](std::span<const Reply> keys) {
    count += keys.size();
    const std::vector<Reply> sizes = client.run(for_each(keys, "STRLEN"));
    for (size_t start = 0, end = 0; start < keys.size(); start = end) {
      for (uint64_t bytes = 0; end < keys.size() && bytes < kBytesAtOnce;)
        bytes += sizes[end++].number();
      copy_values(client, keys.subspan(start, end - start), holder);
    }
  });
  Writer out;
  write_guard(out, Guard(0, Guard::size_for(released.settings, count)));
  replay_all(holder, out);
}

/// Damage in the store is not the fault of the request that met it.
template <class Work>
auto blaming_store(const Client& client, const std::string& name, Work work) try {
  return work();
} catch (const Error& error) {
  if (error.fault() != Fault::Invalid) throw;
  throw Error(Fault::Unavailable,
              "what release 0.1.0 kept of {} in the store at {} cannot be read: {}; restore the "
              "store, or delete its key {}",
              name, client.source(), error.what(), definition_key(name));
}

}  // namespace

std::shared_ptr<Holder> read_released(
    Client& client, const std::string& name,
    const std::function<std::shared_ptr<Holder>(const Settings&)>& make) {
  const std::string definition = advance(client, name, Stage::Claimed);
  if (is_at(definition, Stage::Moved)) return nullptr;
  const auto released = blaming_store(client, name, [&] { return parse(name, definition); });
  if (!released) return nullptr;

  // Another sidecar may finish first, and begin to erase what this one is reading.
  const auto was_overtaken = [&] { return advance(client, name, Stage::Claimed) != definition; };
  std::shared_ptr<Holder> holder = make(released->settings);
  try {
    blaming_store(client, name, [&] {
      if (released->settings.type == Type::Cache) {
        replay_released_cache(client, *released, *holder);
      } else {
        replay_released_filter(client, *released, *holder);
      }
      holder->finish_loading();
    });
  } catch (const Error&) {
    if (was_overtaken()) return nullptr;
    throw;
  }
  return was_overtaken() ? nullptr : holder;
}

void erase_released(Client& client, const std::string& name) {
  const std::string definition = advance(client, name, Stage::Moved);
  const auto released = blaming_store(client, name, [&] { return parse(name, definition); });
  if (!released) return;
  const auto erase = [&](std::span<const Reply> keys) { client.run(for_each(keys, "UNLINK")); };
  if (released->settings.type == Type::Cache) {
    client.run(Command::writing({"UNLINK", put_log_key(*released)}));
    scan(client, value_prefix(name) + "*", erase);
  } else {
    scan(client, shard_pattern(*released), erase);
  }
  client.run(Command::writing({"SET", definition_key(name), definition.substr(0, 1)}));
}

}  // namespace bloomgauge::redis
