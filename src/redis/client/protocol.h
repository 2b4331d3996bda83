#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct redisReader;

namespace bloomgauge::redis {

using Words = std::vector<std::string>;

/// Appends one command as it goes over the wire.
void append_command(std::string& out, const Words& words);

struct Reply {
  enum class Kind : uint8_t { Nil, Integer, Text, Array, Error };

  Kind kind = Kind::Nil;
  int64_t integer = 0;
  std::string text;
  std::vector<Reply> items;

  bool is_nil() const { return kind == Kind::Nil; }
  /// Whether it is an error that starts with `code`.
  bool is_error(std::string_view code = "") const {
    return kind == Kind::Error && text.starts_with(code);
  }
  /// Throws if the array is too short.
  const Reply& at(size_t index) const;
  /// An integer, or the text of one. Throws on anything else.
  uint64_t number() const;
  /// In an array of names and values, the value of that name, or null.
  const Reply* field(std::string_view name) const;
};

/// The value of one line in the text of INFO, or empty.
std::string_view info_field(std::string_view info, std::string_view name);

/// Turns a server's bytes into replies.
class ReplyReader {
 public:
  ReplyReader();
  ReplyReader(const ReplyReader&) = delete;
  ReplyReader& operator=(const ReplyReader&) = delete;

  void feed(std::string_view bytes);
  /// The next whole reply, if there is one. Throws on bytes that are not the protocol.
  std::optional<Reply> next();

 private:
  Reply reply_;  ///< The one that hiredis is building.
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
};

/// Where a cluster keeps a key.
uint16_t slot_of(std::string_view key);

}  // namespace bloomgauge::redis
