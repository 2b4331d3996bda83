#include "redis/put_log.h"

#include <algorithm>

#include "base/text.h"
#include "redis/store.h"

namespace bloomgauge::redis {
namespace {

constexpr Millis kKeptFor = 30 * kSecond;
constexpr size_t kEntriesPerPage = 1000;
constexpr size_t kHashesPerEntry = 256;

}  // namespace

PutLog::PutLog(Client& client, const std::string& name, uint64_t incarnation)
    : client_(client), key_(fmt::format("{}{}/puts/{:016x}", kKeyPrefix, name, incarnation)) {}

void PutLog::create() const { client_.run(Command::writing({"XADD", key_, "*", "hashes", ""})); }

void PutLog::erase() const { client_.run(Command::writing({"UNLINK", key_})); }

bool PutLog::append(Hashes hashes, const Position& read_up_to) const {
  // An id starts with the server's time, so no sidecar's clock matters.
  std::string_view id = read_up_to;
  const Millis read_at = parse_number<Millis>(take_until(id, '-')).value_or(0);
  const std::string oldest = std::to_string(std::max<Millis>(0, read_at - kKeptFor));
  std::vector<Command> commands;
  for (size_t start = 0; start < hashes.size(); start += kHashesPerEntry) {
    Writer entry;
    for (const Hash& hash :
         hashes.subspan(start, std::min(kHashesPerEntry, hashes.size() - start))) {
      entry.put(hash.low, hash.high);
    }
    commands.push_back(Command::writing({"XADD", key_, "NOMKSTREAM", "MINID", "~", oldest, "*",
                                         "hashes", std::string(entry.bytes())}));
    commands.back().repeatable = true;  // A hash may be logged twice.
  }
  const std::vector<Reply> ids = client_.run(commands);
  return std::none_of(ids.begin(), ids.end(), [](const Reply& reply) { return reply.is_nil(); });
}

std::optional<PutLog::Position> PutLog::end() const {
  const Reply last = client_.run(Command::reading({"XREVRANGE", key_, "+", "-", "COUNT", "1"}));
  if (last.items.empty()) return std::nullopt;
  return last.at(0).at(0).text;
}

std::optional<PutLog::Page> PutLog::after(const Position& position) const {
  const Reply entries = client_.run(
      Command::reading({"XRANGE", key_, position, "+", "COUNT", std::to_string(kEntriesPerPage)}));
  if (entries.items.empty() || entries.at(0).at(0).text != position) return std::nullopt;
  Page page{.last = entries.items.back().at(0).text,
            .is_end = entries.items.size() < kEntriesPerPage};
  for (const Reply& entry : std::span(entries.items).subspan(1)) {
    for (Reader in(entry.at(1).at(1).text); !in.done();) {
      Hash& hash = page.hashes.emplace_back();
      in.into(hash.low, hash.high);
    }
  }
  return page;
}

}  // namespace bloomgauge::redis
