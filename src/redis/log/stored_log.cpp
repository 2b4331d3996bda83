#include "redis/log/stored_log.h"

#include <algorithm>

#include "base/hash.h"
#include "base/units.h"

namespace bloomgauge::redis {
namespace {

constexpr uint8_t kLayoutVersion = 2;

constexpr const char* kReadHead = R"(
return {redis.call('TIME'), redis.call('HMGET', KEYS[1], 'version', 'position', 'body')})";

// A store that is full lets a script go on once it has begun to write. PERSIST comes first so that
// a filter can be deleted then.
constexpr const char* kCommitHead = R"(
local old, new, body, position, stamp, entry, unwritten = unpack(ARGV)
local current = redis.call('HMGET', KEYS[1], 'version', 'position')
if current[1] == new then return current[2] end
if (current[1] or '') ~= old then return false end
if position ~= '' then
  local found = redis.call('XRANGE', KEYS[2], position, position)[1]
  if not found or string.sub(found[2][2], 1, #stamp) ~= stamp then return false end
end
while unwritten ~= '' do
  local later = redis.call('XRANGE', KEYS[2], unwritten, '+', 'COUNT', 1)[1]
  if not later then break end
  -- The entry's kind follows its stamp, and 1 is Commands.
  if string.byte(later[2][2], #stamp + 1) == 1 then return false end
  unwritten = '(' .. later[1]
end
redis.call('PERSIST', KEYS[2])
local id = redis.call('XADD', KEYS[2], '*', 'e', entry)
if position == '' then position = id end
redis.call('HSET', KEYS[1], 'version', new, 'position', position, 'body', body)
if current[2] then redis.call('XTRIM', KEYS[2], 'MINID', current[2]) end
redis.call('DEL', KEYS[3])
return position)";

constexpr const char* kIfHeadIs = R"(
if redis.call('HGET', KEYS[1], 'version') ~= ARGV[1] then return false end
return redis.call(ARGV[2], KEYS[2], unpack(ARGV, 3)))";

}  // namespace

Command Pager::request(const Position& after) const {
  return Command::idempotent(
      {"XRANGE", key_, after.id.text(), "+", "COUNT", std::to_string(count_)});
}

std::optional<Page> Pager::take(Reply reply, const Position& after) {
  Page page{.is_last = reply.items.size() < count_};
  page.entries.reserve(reply.items.size());
  size_t largest = 1;
  for (Reply& item : reply.items) {
    largest = std::max(largest, item.at(1).at(1).text.size());
    page.entries.emplace_back(EntryId::parse(item.at(0).text),
                              std::move(item.items[1].items[1].text));
  }
  if (page.entries.empty() || page.entries.front().stamp() != after.stamp) return std::nullopt;
  page.entries.erase(page.entries.begin());
  count_ = std::clamp<size_t>(8 * kMiB / largest, 4, page.is_last ? 32 : count_ * 2);
  return page;
}

StoredLog::StoredLog(Client& client, std::string name)
    : client_(client),
      name_(std::move(name)),
      head_key_(fmt::format("bloomgauge:{{{}}}/head", name_)),
      log_key_(fmt::format("bloomgauge:{{{}}}/log", name_)),
      lease_key_(fmt::format("bloomgauge:{{{}}}/lease", name_)) {}

/// It is safe to repeat, because readers take an entry only once.
Command StoredLog::appending(std::string entry) const {
  Command command = Command::idempotent({"XADD", log_key_, "NOMKSTREAM", "*", "e"});
  command.words.push_back(std::move(entry));
  return command;
}

Command StoredLog::proving_master() const {
  return Command::idempotent({"XTRIM", log_key_, "MINID", "0"});
}

Head StoredLog::head() const {
  const std::vector<Command> commands{proving_master(),
                                      Command::script(kReadHead, {head_key_}, {})};
  const Reply reply = std::move(client_.run(commands).back());
  const Reply& time = reply.at(0);
  const Reply& fields = reply.at(1);
  Head head{
      .version = fields.at(0).text,
      .read_at = static_cast<Millis>(time.at(0).number() * 1000 + time.at(1).number() / 1000)};
  if (head.version.empty()) return head;
  Reader in(fields.at(2).text);
  if (in.get<uint8_t>() != kLayoutVersion) {
    throw Error(Fault::Unavailable, "a newer bloomgauge has stored {} in {}; upgrade this one",
                name_, client_.source());
  }
  Position position{.id = EntryId::parse(fields.at(1).text)};
  in.into(head.state, head.type, position.stamp.writer, position.stamp.sequence);
  head.position = position;
  head.ledger = Ledger::read(in);
  return head;
}

bool StoredLog::read(Position position, const std::function<bool(const LogEntry&)>& visit) const {
  for (Pager pages = pager();;) {
    const std::optional<Page> page = pages.take(client_.run(pages.request(position)), position);
    if (!page) return false;
    if (!std::ranges::all_of(page->entries, visit) || page->is_last) return true;
    position = page->entries.back().position();
  }
}

bool StoredLog::commit(const Head& old, Head& next, std::string_view entry) const {
  const Stamp stamp =
      next.position ? next.position->stamp : LogEntry({}, std::string(entry)).stamp();
  Writer stamp_bytes;
  stamp_bytes.put(stamp.writer, stamp.sequence);
  Writer body;
  body.put(kLayoutVersion, next.state, next.type, stamp.writer, stamp.sequence);
  next.ledger.write(body);
  next.version = std::to_string(random_word());
  const Reply reply = client_.run(Command::script(
      kCommitHead, {head_key_, log_key_, lease_key_},
      {old.version, next.version, body.take(), next.position ? next.position->id.text() : "",
       stamp_bytes.take(), std::string(entry),
       next.no_writes_from ? EntryId{*next.no_writes_from}.text() : ""}));
  if (reply.is_nil()) return false;
  next.position = {EntryId::parse(reply.text), stamp};
  return true;
}

void StoredLog::trim(const Head& head) const {
  client_.run(Command::script(
      kIfHeadIs, {head_key_, log_key_},
      {head.version, "XTRIM", "MINID", head.position.value_or(Position()).id.text()}));
}

void StoredLog::expire(const Head& head, Millis delay) const {
  client_.run(Command::script(kIfHeadIs, {head_key_, log_key_},
                              {head.version, "PEXPIRE", std::to_string(delay)}));
}

bool StoredLog::try_lease(Millis length) const {
  return !client_.run(Command::writing({"SET", lease_key_, "", "NX", "PX", std::to_string(length)}))
              .is_nil();
}

}  // namespace bloomgauge::redis
