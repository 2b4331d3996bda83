#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "redis/client/protocol.h"

namespace bloomgauge::redis {

struct Command {
  Words words;
  /// Whether it may be sent again when it may already have run.
  bool repeatable = false;
  size_t key_index = 1;

  /// For a command whose second word is its key.
  static Command writing(Words words) { return {std::move(words)}; }
  /// The same, for a read or any other command that is repeatable.
  static Command idempotent(Words words) { return {std::move(words), true}; }
  /// Runs Lua on the server, in one atomic step. The script must be repeatable, and its keys must
  /// share a slot.
  static Command script(std::string lua, const Words& keys, const Words& arguments) {
    Words words{"EVAL", std::move(lua), std::to_string(keys.size())};
    words.insert(words.end(), keys.begin(), keys.end());
    words.insert(words.end(), arguments.begin(), arguments.end());
    return {.words = std::move(words), .repeatable = true, .key_index = 3};
  }

  /// The key that decides its slot.
  const std::string& key() const { return words.at(key_index); }
};

/// What became of the commands of one `Client::send`.
struct Outcome {
  /// One for each command, error replies included. Empty on failure, or if `is_other_server`.
  std::vector<Reply> replies;
  /// Unavailable. Any of the commands may have run.
  std::optional<Error> failure;
  /// A checksum of the run_id of the server that gave the last reply, or 0 if it will not say.
  uint64_t server = 0;
  /// Nothing more was sent, because the master is not the expected one. `server` names it.
  bool is_other_server = false;
};

}  // namespace bloomgauge::redis
