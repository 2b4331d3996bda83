// Batches as lines and as JSON.

#include <algorithm>
#include <sstream>

#include "base/key_lines.h"
#include "base/text.h"
#include "fuzz.h"
#include "server/keys/batch.h"
#include "server/transport/request.h"

namespace bloomgauge {
namespace {

using Strings = std::vector<std::string>;

/// A body with exactly the padding that is promised, so that a read past it is caught.
struct Body {
  explicit Body(std::string_view bytes) : padded(bytes.size() + kBodyPadding) {
    std::copy(bytes.begin(), bytes.end(), padded.begin());
  }
  std::string_view bytes() const { return {padded.data(), padded.size() - kBodyPadding}; }

  std::vector<char> padded;
};

struct Reading {
  Strings keys;
  std::string answers;
  std::string echo;  // The reply to ?only=new when every key is new.
};

std::optional<Reading> read_keys(std::string_view bytes, std::string_view type) {
  const Body body(bytes);
  Budget budget(64 * kMiB);
  Allowance memory(budget);
  return unless_refused([&] {
    const KeyBatch batch(body.bytes(), type, memory);
    const Answers unseen(batch.keys().size());
    return Reading{{batch.keys().begin(), batch.keys().end()},
                   batch.answers("seen", unseen),
                   batch.unseen_keys(unseen)};
  });
}

void check_lines(std::string_view input, const Reading& read) {
  Reading expected;
  std::istringstream lines(std::string(input.substr(input.starts_with("\xef\xbb\xbf") ? 3 : 0)));
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) expected.keys.push_back(line);
    expected.answers += line.empty() ? "\n" : "0\n";
  }
  require(read.keys == expected.keys, "the keys are the lines, byte for byte");
  require(read.answers == expected.answers, "each line has one answer");
}

Strings stream_keys(std::string_view input) {
  KeyLineStream stream("the input");
  Strings keys;
  for (const size_t step = 1 + input.size() / 16; !stream.has_ended();) {
    if (input.empty()) stream.finish();
    stream.feed(input.substr(0, step));
    input.remove_prefix(std::min(step, input.size()));
    while (const auto lines = stream.next(KeyLineStream::Wait::ForOneLine))
      keys.insert(keys.end(), lines->keys.begin(), lines->keys.end());
  }
  return keys;
}

void check_entries(std::string_view input) {
  const Body body(input);
  Budget budget(64 * kMiB);
  Allowance memory(budget);
  const auto batch = unless_refused([&] { return PutBatch(body.bytes(), memory); });
  for (const Put& put : batch ? batch->puts() : std::span<const Put>()) {
    require(!put.key.empty() && put.ttl >= 0 && put.ttl <= kLongestDuration,
            "an entry has a key, and a time to live within range");
  }
}

}  // namespace

void fuzz(std::string_view input) {
  const auto lines = read_keys(input, "application/x-ndjson");
  if (lines) check_lines(input, *lines);
  if (const auto streamed = unless_refused([&] { return stream_keys(input); }); streamed && lines)
    require(*streamed == lines->keys, "a stream has the keys that the whole body has");

  const auto json = read_keys(input, kJson);
  if (json) {
    const auto again = read_keys(json->echo, kJson);
    require(again && again->keys == json->keys, "echoed keys read back as they were");
  }
  if (constexpr std::string_view kStart = R"({"k)"; input.starts_with(kStart)) {
    const auto escaped = read_keys(R"({"\u006b)" + std::string(input.substr(kStart.size())), kJson);
    require(json ? escaped && escaped->keys == json->keys : !escaped, "an escape changes nothing");
  }
  if (const auto guessed = read_keys(input, "")) {
    const auto& meant = json ? json : lines;
    require(meant && (guessed->keys == meant->keys), "with no type, JSON is JSON and lines lines");
  }
  if (const auto text = read_keys(input, "text/plain")) {
    require((json && text->keys == json->keys) || (lines && text->keys == lines->keys),
            "text is JSON or lines");
  }
  check_entries(input);

  if (input.empty()) return;
  std::string body = is_utf8(input) ? R"({"keys":[)" : R"({"keys_base64":[)";
  append_json_string(body, is_utf8(input) ? std::string(input) : to_base64(input));
  const auto wrapped = read_keys(body + "]}", kJson);
  require(wrapped && wrapped->keys == Strings{std::string(input)}, "any bytes can be a JSON key");
}

}  // namespace bloomgauge
