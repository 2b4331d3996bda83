#include "redis/store.h"

#include "base/text.h"
#include "base/units.h"

namespace bloomgauge::redis {
namespace {

const Script kSwap(R"lua(
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
-- A full server lets a script go on once it has written, and a delete is how room is made.
if ARGV[3] == '1' then redis.call('DEL', KEYS[1]) end
redis.call('SET', KEYS[1], ARGV[2])
return 1
)lua");

std::string definition_key(const std::string& name) { return std::string(kKeyPrefix) + name; }

/// From the reply to INFO. Empty if it is not there.
std::string_view info_field(std::string_view info, std::string_view name) {
  while (!info.empty()) {
    std::string_view line = take_line(info);
    if (take_until(line, ':') == name) return line;
  }
  return {};
}

/// From the reply to CLUSTER NODES: the speaker's epoch and slots. Adds those to `slots`.
std::string own_slots(std::string_view nodes, uint64_t& slots) {
  constexpr int kEpochField = 6;
  std::string_view line;
  while (!nodes.empty() && line.find(" myself,") == std::string_view::npos) line = take_line(nodes);
  for (int field = 0; field < kEpochField; ++field) take_until(line, ' ');
  std::string own(line);
  take_until(line, ' ');
  take_until(line, ' ');
  while (!line.empty()) {
    std::string_view range = take_until(line, ' ');
    const auto first = parse_number<uint64_t>(take_until(range, '-'));
    if (first) slots += parse_number<uint64_t>(range).value_or(*first) - *first + 1;
  }
  return own;
}

}  // namespace

void Store::ping() {
  for (const Endpoint& master : client_.masters()) client_.checked(client_.ask(master, {"PING"}));
}

std::optional<Definition> Store::read(const std::string& name) {
  const std::string key = definition_key(name);
  const Reply reply = client_.run(Command::reading({"GET", key}));
  if (reply.is_nil()) return std::nullopt;
  try {
    return Definition::from(reply.text);
  } catch (const Error& error) {
    throw Error(Fault::Unavailable, "the key {} in the store cannot be read: {}", key,
                error.what());
  }
}

bool Store::swap(const std::string& name, const std::optional<Definition>& expected,
                 const Definition& next) {
  const Words values{expected ? expected->bytes() : "", next.bytes(), next.deleted ? "1" : ""};
  return client_.run(Command::calling(kSwap, {definition_key(name)}, values)).integer == 1;
}

void Store::require_room(uint64_t bytes) {
  uint64_t room = 0;
  for (const Endpoint& master : client_.masters()) {
    const Reply info = client_.ask(master, {"INFO", "memory"});
    const auto field = [&](std::string_view name) {
      return parse_number<uint64_t>(info_field(info.text, name)).value_or(0);
    };
    const uint64_t limit = field(field("maxmemory") != 0 ? "maxmemory" : "total_system_memory");
    if (limit == 0) return;
    room += limit - std::min(limit, field("used_memory"));
  }
  if (bytes > room) {
    throw Error(Fault::NoRoom,
                "that needs {} in the store at {}, which has {} free; raise its maxmemory, or ask "
                "for less",
                format_size(bytes), client_.source(), format_size(room));
  }
}

/// Text that changes if a master restarts or is replaced, or a slot moves. Empty during a move.
std::string Store::layout() {
  std::string layout = "masters";
  uint64_t slots = 0;
  for (const Endpoint& master : client_.masters()) {
    layout += info_field(client_.ask(master, {"INFO", "server"}).text, "run_id");
    if (!client_.is_cluster()) return layout;
    layout += own_slots(client_.checked(client_.ask(master, {"CLUSTER", "NODES"})).text, slots);
  }
  return slots == kSlots && layout.find('[') == std::string::npos ? layout : "";
}

void Store::while_keys_stay(const std::function<void()>& work) {
  const std::string before = layout();
  if (!before.empty()) work();
  if (before.empty() || layout() != before) {
    throw Error(Fault::Unavailable,
                "keys are moving between the servers of the store at {}; try again afterwards",
                client_.source());
  }
}

void Store::scan(const std::string& pattern, const KeyVisitor& visit) {
  for (const Endpoint& master : client_.masters()) {
    std::string cursor = "0";
    do {
      const Reply page = client_.ask(master, {"SCAN", cursor, "MATCH", pattern, "COUNT", "1000"});
      visit(client_.checked(page).at(1).items);
      cursor = page.at(0).text;
    } while (cursor != "0");
  }
}

void Store::erase_all(const std::string& pattern) {
  scan(pattern, [this](std::span<const Reply> keys) {
    std::vector<Command> commands;
    for (const Reply& key : keys) commands.push_back(Command::writing({"UNLINK", key.text}));
    client_.run(commands);
  });
}

}  // namespace bloomgauge::redis
