// Batches as JSON. simdjson reads these, since nlohmann/json would take most of a batch's time.

#include <simdjson.h>

#include <deque>

#include "base/key_lines.h"
#include "base/text.h"
#include "server/keys/batch.h"
#include "server/transport/limits.h"
#include "server/transport/request.h"

namespace bloomgauge {

using simdjson::dom::element;

static_assert(simdjson::SIMDJSON_PADDING <= kBodyPadding);

/// A thread keeps parsers for bodies up to this size, whose buffers cost more to make than to use.
constexpr size_t kSmall = 256 * kKiB;
/// Until a body is known to be JSON, every byte may be a token with an index of this size.
constexpr size_t kIndexBytes = 4;
/// The most that a number's decimal text takes.
constexpr size_t kBytesPerNumber = 64;

class JsonBody {
 public:
  JsonBody(std::string_view body, Allowance& memory) {
    const std::string_view text = without_bom(body, "the body");
    parser_ = text.size() <= kSmall && kept_ ? std::move(kept_) : std::make_unique<Parser>();
    Parser& parser = *parser_;
    if (text.size() > kSmall) {
      size_t tokens = 0;
      for (const char c : {',', ':', '['}) tokens += count_byte(text, c);
      memory.charge(tokens * 32);
    }
    memory.charge(text.size());
    const uint64_t charged = memory.charged();
    if (text.size() > kSmall) memory.charge(text.size() * (kIndexBytes - 1));
    if (text.size() > parser.capacity() &&
        parser.allocate(text.size(), limits::kJsonDepth + 1) != simdjson::SUCCESS) {
      throw std::bad_alloc();
    }
    const auto error =
        text.empty() ? simdjson::EMPTY : parser.parse(text.data(), text.size(), false).get(root_);
    if (error != simdjson::SUCCESS) require_text(body, "the body");
    if (error == simdjson::DEPTH_ERROR) {
      throw Error(Fault::Invalid, "the JSON is nested past the depth limit of {}",
                  limits::kJsonDepth);
    }
    if (error == simdjson::UTF8_ERROR) {
      throw Error(
          Fault::Invalid,
          "the JSON is not UTF-8; save it as UTF-8, or send other bytes in a _base64 field");
    }
    if (error != simdjson::SUCCESS) {
      throw Error(
          Fault::Invalid,
          "the body is not valid JSON; {}for one key a line send Content-Type: text/plain, "
          "or application/x-ndjson if the lines are JSON. {}",
          error == simdjson::NUMBER_ERROR ? "put a number past 64 bits in quotes, and " : "",
          simdjson::error_message(error));
    }
    memory.return_to(charged);
  }

  JsonBody(const JsonBody&) = delete;
  JsonBody& operator=(const JsonBody&) = delete;
  ~JsonBody() {
    if (parser_->capacity() <= kSmall) kept_ = std::move(parser_);
  }

  element root() const { return root_; }

  /// The bytes of a string, which a field whose name ends in _base64 holds encoded. A key may
  /// also be a whole number, which stands for its decimal text.
  std::string_view bytes_of(element value, std::string_view field, size_t number) {
    if (is_plain_key(field)) {
      if (int64_t whole = 0; value.is_int64() && value.get(whole) == simdjson::SUCCESS)
        return decoded_.emplace_back(std::to_string(whole));
      if (uint64_t whole = 0; value.is_uint64() && value.get(whole) == simdjson::SUCCESS)
        return decoded_.emplace_back(std::to_string(whole));
    }
    std::string_view text;
    if (value.get(text) != simdjson::SUCCESS) {
      throw Error(Fault::Invalid, R"(item {} of the batch: "{}" takes {}; put it in quotes)",
                  number, field, is_plain_key(field) ? "a string or a whole number" : "a string");
    }
    if (!field.ends_with("_base64")) return text;
    auto bytes = from_base64(text);
    if (!bytes) throw Error(Fault::Invalid, "{} of item {} is not standard base64", field, number);
    return decoded_.emplace_back(std::move(*bytes));
  }

 private:
  static bool is_plain_key(std::string_view field) { return field == "keys" || field == "key"; }

  using Parser = simdjson::dom::parser;
  /// The thread's spare parser. A body borrows it, because a request may outlast its turn on the
  /// loop.
  static inline thread_local std::unique_ptr<Parser> kept_;

  std::unique_ptr<Parser> parser_;
  element root_;
  std::deque<std::string> decoded_;
};

namespace {

/// The array that is the body, or is its only field, under one of two names.
simdjson::dom::array only_array(element root, std::string_view& field,
                                std::string_view other_field) {
  simdjson::dom::object object;
  if (root.get(object) == simdjson::SUCCESS) {
    for (const auto member : object) {
      if (member.key != field && member.key != other_field) {
        throw Error(Fault::Invalid, "unknown field {}; the body must be {{\"{}\":[...]}}",
                    quote(member.key), field);
      }
      root = member.value;
    }
    if (object.size() > 1) throw Error(Fault::Invalid, "the body must have one list of {}", field);
    if (object.size() == 1) field = object.begin().key();
  }
  simdjson::dom::array array;
  if (root.get(array) != simdjson::SUCCESS) {
    throw Error(Fault::Invalid, "the body must be {{\"{}\":[...]}}, with an array", field);
  }
  return array;
}

/// Fills `keys` with views of a body that is just {"keys":[...]} with that many sound keys and no
/// escapes, in half the time that a JsonBody takes. Returns false for any other.
[[gnu::flatten]] bool view_plain_keys(std::string_view text, std::span<std::string_view> keys) {
  using namespace simdjson;
  thread_local ondemand::parser kept;
  ondemand::parser own;
  ondemand::parser& parser = text.size() <= kSmall / 4 ? kept : own;
  ondemand::document document;
  ondemand::object object;
  if (parser.iterate(text.data(), text.size(), text.size() + kBodyPadding).get(document) !=
          SUCCESS ||
      document.get_object().get(object) != SUCCESS)
    return false;
  size_t count = 0;
  for (auto member : object) {
    ondemand::raw_json_string name;
    ondemand::array array;
    if (member.key().get(name) != SUCCESS || name != "keys" || member.value().get(array) != SUCCESS)
      return false;
    for (auto item : array) {
      ondemand::value value;
      if (item.get(value) != SUCCESS) return false;
      std::string_view token = value.raw_json_token();
      if (value.get_raw_json_string().error() != SUCCESS) return false;
      while (token.back() != '"') token.remove_suffix(1);
      keys[count] = {token.data() + 1, token.size() - 2};
      if (keys[count++].size() - 1 >= kLongestKey) return false;
    }
  }
  return count == keys.size() && document.current_location().error() == OUT_OF_BOUNDS;
}

Put read_put(JsonBody& json, element entry, size_t number) {
  simdjson::dom::object object;
  if (entry.get(object) != simdjson::SUCCESS) {
    throw Error(Fault::Invalid, R"(entry {} must be {{"key":...,"value":...}})", number);
  }
  Put put;
  size_t keys = 0;
  size_t values = 0;
  for (const auto member : object) {
    if (member.key == "key" || member.key == "key_base64") {
      put.key = json.bytes_of(member.value, member.key, number);
      ++keys;
    } else if (member.key == "value" || member.key == "value_base64") {
      put.value = json.bytes_of(member.value, member.key, number);
      ++values;
    } else if (member.key != "ttl") {
      throw Error(Fault::Invalid,
                  "unknown field {} in entry {}; an entry takes key, key_base64, value, "
                  "value_base64 and ttl",
                  quote(member.key), number);
    } else if (!member.value.is_null()) {
      put.ttl = parse_duration(json.bytes_of(member.value, "ttl", number), "ttl");
    }
  }
  if (keys != 1 || values != 1)
    throw Error(Fault::Invalid, "entry {} needs one key and one value", number);
  require_key(put.key, "the key of entry", number);
  require_value_size(put.value.size());
  return put;
}

}  // namespace

bool KeyBatch::read_plain_json(std::string_view text, Allowance& memory) {
  const size_t strings = count_byte(text, '"') / 2;
  if (strings < 2 || text.find('\\') != std::string_view::npos) return false;
  const uint64_t charged = memory.charged();
  memory.charge(text.size() * kIndexBytes + strings * sizeof(std::string_view));
  BatchVector<std::string_view> keys(strings - 1);
  const bool is_plain = view_plain_keys(text, keys);
  memory.return_to(charged);
  if (!is_plain) return false;
  memory.charge(keys.size() * kBytesPerKey);
  keys_ = std::move(keys);
  return true;
}

void KeyBatch::read_json(std::string_view text, Allowance& memory) {
  form_ = Form::JsonText;
  if (read_plain_json(text, memory)) return;
  json_ = std::make_shared<JsonBody>(text, memory);
  std::string_view field = "keys";
  const simdjson::dom::array array = only_array(json_->root(), field, "keys_base64");
  if (field != "keys") form_ = Form::JsonBase64;
  // simdjson's count of a long array stops at 2^24.
  const size_t count = array.size() < 0xffffff ? array.size() : count_byte(text, ',') + 1;
  memory.charge(count * kBytesPerKey + (form_ == Form::JsonText ? 0 : text.size() + count * 48));
  keys_.resize(count);
  std::string_view* const keys = keys_.data();
  const bool is_plain = form_ == Form::JsonText;
  uint32_t taken = 0;
  for (const element item : array) {
    std::string_view& key = keys[taken++];
    if (!is_plain || item.get(key) != simdjson::SUCCESS || key.size() - 1 >= kLongestKey)
        [[unlikely]] {
      if (item.is_number()) memory.charge(kBytesPerNumber);
      key = json_->bytes_of(item, field, taken);
      require_key(key, "key", taken);
    }
  }
  keys_.resize(taken);
}

PutBatch::PutBatch(std::string_view body, Allowance& memory)
    : json_(std::make_shared<JsonBody>(body, memory)) {
  std::string_view field = "entries";
  const simdjson::dom::array array = only_array(json_->root(), field, field);
  // The entries are copied to the store before it is charged, and again to the journal's record.
  memory.charge(array.size() * kBytesPerKey * 3 + body.size() * 2);
  puts_.reserve(array.size());
  for (const element entry : array) puts_.push_back(read_put(*json_, entry, puts_.size() + 1));
}

}  // namespace bloomgauge
