// Batches as lines, and the replies to all key batches. batch_json.cpp reads the JSON ones.

#include "http/batch.h"

#include <algorithm>

#include "base/cpu.h"
#include "base/huge_pages.h"
#include "base/text.h"
#include "http/limits.h"
#include "http/service.h"

namespace bloomgauge {
namespace {

constexpr std::string_view kFormType = "application/x-www-form-urlencoded";

std::string_view media_type(std::string_view content_type) {
  return trim(take_until(content_type, ';'));
}

bool is_json(std::string_view body, std::string_view content_type) {
  const std::string_view type = media_type(content_type);
  if (equals_ignoring_case(type, "text/plain")) return false;
  if (equals_ignoring_case(type, kJson) || type.ends_with("+json")) return true;
  if (type.empty() || equals_ignoring_case(type, kFormType)) {
    const std::string_view text = trim(without_bom(body, "the body"));
    return text.starts_with('{') || text.starts_with('[');
  }
  throw Error(Fault::UnsupportedEncoding,
              "Content-Type must be application/json, or text/plain for one key a line; got {}",
              quote(content_type));
}

BLOOMGAUGE_PER_CPU bool are_within_limits(Keys keys) {
  static_assert(std::has_single_bit(limits::kKey));
  size_t bits = 0;
  for (const std::string_view key : keys) bits |= key.size() - 1;
  return bits < limits::kKey;
}

}  // namespace

void require_key(std::string_view key, std::string_view place, size_t number) {
  if (!key.empty() && key.size() <= limits::kKey) return;
  const std::string subject =
      number == 0 ? std::string(place) : fmt::format("{} {}", place, number);
  if (key.empty()) throw Error(Fault::Invalid, "{} is empty; a key has at least one byte", subject);
  throw Error(Fault::TooLarge, "{} has {} bytes, past the key limit of {}; send a digest of it",
              subject, key.size(), format_size(limits::kKey));
}

void require_value_size(uint64_t size) {
  if (size > limits::kValue) {
    throw Error(Fault::TooLarge, "a value has {} bytes, past the value limit of {}", size,
                format_size(limits::kValue));
  }
}

std::string_view lines_of(std::string_view body, std::string_view content_type) {
  const std::string_view text = without_bom(body, "the body");
  if (text.empty() || text.find('\n') != std::string_view::npos) return text;
  if (equals_ignoring_case(media_type(content_type), kFormType)) {
    throw Error(Fault::Invalid,
                "the body has no newline, and curl -d joins a file's lines into one; use "
                "--data-binary, and for a single line end it with a newline or send Content-Type: "
                "text/plain");
  }
  if (text.find('\r') < text.size() - 1) {
    throw Error(Fault::Invalid,
                R"(the body's lines end in CR alone; convert them with tr '\r' '\n')");
  }
  return text;
}

KeyBatch::KeyBatch(std::string_view body, std::string_view content_type, Allowance& memory) {
  if (is_json(body, content_type)) {
    read_json(body, memory);
  } else {
    read_lines(lines_of(body, content_type), memory);
  }
}

void KeyBatch::read_lines(std::string_view text, Allowance& memory) {
  const size_t lines = count_byte(text, '\n') + 1;
  memory.charge(lines * kBytesPerKey);
  keys_ = batch_vector<std::string_view>(lines);
  split_at_line_feeds(text, keys_);
  if (keys_.back().empty()) keys_.pop_back();
  if (text.find('\r') == std::string_view::npos && are_within_limits(keys_)) return;
  size_t count = 0;
  for (const std::string_view line : keys_) {
    if (without_cr(line).empty()) {
      blank_lines_.push_back(static_cast<uint32_t>(count));
    } else {
      keys_[count++] = without_cr(line);
      require_key(without_cr(line), "line", count + blank_lines_.size());
    }
  }
  keys_.resize(count);
}

std::string_view KeyBatch::reply_type() const { return form_ == Form::Lines ? kText : kJson; }

std::string KeyBatch::answers(std::string_view field, const Answers& answers) const {
  if (form_ == Form::Lines) {
    std::string out(answers.size() * 2 + blank_lines_.size(), '\n');
    size_t start = 0;
    for (size_t blanks = 0; blanks <= blank_lines_.size(); ++blanks) {
      const size_t end = blanks < blank_lines_.size() ? blank_lines_[blanks] : answers.size();
      char* const first = out.data() + blanks;
      const uint8_t* const values = answers.data();
      for (size_t i = start; i < end; ++i)
        store(first + 2 * i, static_cast<uint16_t>('\n' << 8 | '0' | values[i]));
      start = end;
    }
    return out;
  }
  // Whole words are copied and the end moved, because a branch on each answer is unpredictable.
  constexpr std::array<std::array<char, 8>, 2> kWords{{{"false,"}, {"true,"}}};
  std::string out = fmt::format("{{\"{}\":[", field);
  const size_t start = out.size();
  out.resize(start + answers.size() * 6 + 8);
  char* at = out.data() + start;
  for (const uint8_t answer : answers) {
    store(at, kWords[answer]);
    at += 6 - answer;
  }
  out.resize(static_cast<size_t>(at - out.data()) - (answers.empty() ? 0 : 1));
  return out += "]}\n";
}

std::string KeyBatch::unseen_keys(const Answers& seen) const {
  std::string out;
  if (form_ != Form::Lines) out = form_ == Form::Json ? R"({"keys":[)" : R"({"keys_base64":[)";
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (seen[i] != 0) continue;
    if (form_ == Form::Lines) {
      out += keys_[i];
    } else {
      append_json_string(out, form_ == Form::Json ? keys_[i] : to_base64(keys_[i]));
    }
    out += form_ == Form::Lines ? '\n' : ',';
  }
  if (form_ == Form::Lines) return out;
  if (out.ends_with(',')) out.pop_back();
  return out += "]}\n";
}

}  // namespace bloomgauge
