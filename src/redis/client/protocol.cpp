#include "redis/client/protocol.h"

#include <fmt/format.h>
#include <hiredis/hiredis.h>
#include <openssl/sha.h>

#include <array>

#include "base/error.h"
#include "base/finally.h"
#include "base/text.h"

namespace bloomgauge::redis {
namespace {

void expect(bool sound) {
  if (!sound) throw Error(Fault::Unavailable, "the server's reply is not what Redis would send");
}

Reply copy_of(const redisReply& from, int depth_left) {
  expect(depth_left > 0);
  switch (from.type) {
    case REDIS_REPLY_NIL:
      return {};
    case REDIS_REPLY_INTEGER:
      return {.kind = Reply::Kind::Integer, .integer = from.integer};
    case REDIS_REPLY_ERROR:
      return {.kind = Reply::Kind::Error, .text = {from.str, from.len}};
    case REDIS_REPLY_ARRAY: {
      Reply array{.kind = Reply::Kind::Array};
      array.items.reserve(from.elements);
      for (size_t i = 0; i < from.elements; ++i) {
        array.items.push_back(copy_of(*from.element[i], depth_left - 1));
      }
      return array;
    }
    default:
      expect(from.type == REDIS_REPLY_STRING || from.type == REDIS_REPLY_STATUS);
      return {.kind = Reply::Kind::Text, .text = {from.str, from.len}};
  }
}

}  // namespace

void append_command(std::string& out, const Words& words) {
  std::vector<const char*> starts;
  std::vector<size_t> sizes;
  for (const std::string& word : words) {
    starts.push_back(word.data());
    sizes.push_back(word.size());
  }
  char* bytes = nullptr;
  const auto size =
      redisFormatCommandArgv(&bytes, static_cast<int>(words.size()), starts.data(), sizes.data());
  if (size < 0) throw std::bad_alloc();
  const Finally freeing([bytes] { redisFreeCommand(bytes); });
  out.append(bytes, static_cast<size_t>(size));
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

ReplyReader::ReplyReader() : reader_(redisReaderCreate(), redisReaderFree) {
  if (!reader_) throw std::bad_alloc();
}

void ReplyReader::feed(std::string_view bytes) {
  expect(redisReaderFeed(reader_.get(), bytes.data(), bytes.size()) == REDIS_OK);
}

std::optional<Reply> ReplyReader::next() {
  constexpr int kDeepest = 8;
  void* reply = nullptr;
  expect(redisReaderGetReply(reader_.get(), &reply) == REDIS_OK);
  if (reply == nullptr) return std::nullopt;
  const Finally freeing([reply] { freeReplyObject(reply); });
  return copy_of(*static_cast<redisReply*>(reply), kDeepest);
}

Script::Script(std::string lua) : text(std::move(lua)) {
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  SHA1(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  sha1 = fmt::format("{:02x}", fmt::join(digest, ""));
}

uint16_t slot_of(std::string_view key) {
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
