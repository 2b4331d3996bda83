#include "redis/client/protocol.h"

#include <fmt/format.h>
#include <hiredis/hiredis.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace bloomgauge::redis {
namespace {

void expect(bool sound) {
  if (!sound) throw Error(Fault::Unavailable, "the server's reply is not what Redis would send");
}

/// Adds the reply that hiredis has just read to its array, and lets `fill` complete it. An array
/// grows only once its last item is whole, so the pointers that hiredis holds stay valid. Null
/// tells hiredis to give up.
template <class Fill>
void* build(const redisReadTask* task, Reply::Kind kind, Fill fill) noexcept try {
  constexpr int kDeepest = 8;
  int depth = 1;
  for (const redisReadTask* level = task->parent; level != nullptr; level = level->parent) ++depth;
  if (depth > kDeepest) return nullptr;
  Reply& reply = task->parent == nullptr
                     ? *static_cast<Reply*>(task->privdata)
                     : static_cast<Reply*>(task->parent->obj)->items.emplace_back();
  reply.kind = kind;
  fill(reply);
  return &reply;
} catch (const std::bad_alloc&) {
  return nullptr;
}

/// Makes hiredis build a Reply directly, which saves a copy of every string.
redisReplyObjectFunctions reply_builders() {
  using Kind = Reply::Kind;
  redisReplyObjectFunctions builders{};
  builders.createString = [](const redisReadTask* task, char* bytes, size_t size) -> void* {
    if (task->type != REDIS_REPLY_STRING && task->type != REDIS_REPLY_STATUS &&
        task->type != REDIS_REPLY_ERROR) {
      return nullptr;
    }
    return build(task, task->type == REDIS_REPLY_ERROR ? Kind::Error : Kind::Text,
                 [&](Reply& reply) { reply.text.assign(bytes, size); });
  };
  // The type of `count` depends on the version of hiredis.
  builders.createArray = [](const redisReadTask* task, auto count) -> void* {
    constexpr size_t kMostReserved = 4096;  // The count is only the server's claim.
    return build(task, Kind::Array, [&](Reply& reply) {
      reply.items.reserve(std::min(static_cast<size_t>(count), kMostReserved));
    });
  };
  builders.createInteger = [](const redisReadTask* task, long long value) {
    return build(task, Kind::Integer, [&](Reply& reply) { reply.integer = value; });
  };
  builders.createNil = [](const redisReadTask* task) {
    return build(task, Kind::Nil, [](Reply&) {});
  };
  return builders;
}

void append_length(std::string& out, char type, size_t length) {
  const fmt::format_int digits(length);
  out.append(1, type).append(digits.data(), digits.size()).append("\r\n");
}

}  // namespace

void append_command(std::string& out, const Words& words) {
  append_length(out, '*', words.size());
  for (const std::string& word : words) {
    append_length(out, '$', word.size());
    out.append(word).append("\r\n");
  }
}

const Reply& Reply::at(size_t index) const {
  expect(index < items.size());
  return items[index];
}

uint64_t Reply::number() const {
  if (kind == Kind::Integer && integer >= 0) return static_cast<uint64_t>(integer);
  const auto parsed = parse_number<uint64_t>(text);
  expect(parsed.has_value());
  return parsed.value_or(0);
}

const Reply* Reply::field(std::string_view name) const {
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    if (items[i].text == name) return &items[i + 1];
  }
  return nullptr;
}

std::string_view info_field(std::string_view info, std::string_view name) {
  while (!info.empty()) {
    std::string_view line = take_line(info);
    if (take_until(line, ':') == name) return line;
  }
  return {};
}

ReplyReader::ReplyReader() : reader_(nullptr, redisReaderFree) {
  static redisReplyObjectFunctions builders = reply_builders();
  reader_.reset(redisReaderCreateWithFunctions(&builders));
  if (!reader_) throw std::bad_alloc();
  reader_->privdata = &reply_;
  reader_->maxbuf = kMiB;  // By default it frees its buffer after each reply past 16 KiB.
}

void ReplyReader::feed(std::string_view bytes) {
  expect(redisReaderFeed(reader_.get(), bytes.data(), bytes.size()) == REDIS_OK);
}

std::optional<Reply> ReplyReader::next() {
  void* whole = nullptr;
  expect(redisReaderGetReply(reader_.get(), &whole) == REDIS_OK);
  if (whole == nullptr) return std::nullopt;
  return std::exchange(reply_, {});
}

uint16_t slot_of(std::string_view key) {
  constexpr uint16_t kSlots = 16384;
  if (const size_t open = key.find('{'); open != std::string_view::npos) {
    const size_t close = key.find('}', open);
    if (close != std::string_view::npos && close > open + 1) {
      key = key.substr(open + 1, close - open - 1);
    }
  }
  uint16_t crc = 0;  // CRC-16/XMODEM
  for (const char byte : key) {
    auto top = static_cast<uint8_t>(crc >> 8 ^ byte);
    top ^= top >> 4;
    crc = static_cast<uint16_t>(crc << 8 ^ top << 12 ^ top << 5 ^ top);
  }
  return crc % kSlots;
}

}  // namespace bloomgauge::redis
