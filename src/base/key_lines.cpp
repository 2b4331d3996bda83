#include "base/key_lines.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/cpu.h"
#include "base/error.h"
#include "base/text.h"

namespace bloomgauge {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

constexpr std::string_view kOtherWaysIn =
    "Over HTTP, a gzipped body needs Content-Encoding: gzip, and binary keys go in JSON as "
    "keys_base64";

struct Survey {
  size_t line_feeds = 0;
  /// Whether there is no NUL, no CR and no blank line, so that each line is a key as it stands.
  bool is_plain = true;
};

/// One pass, in runs short enough for a byte-wide count, which is what vectorises well.
BLOOMGAUGE_PER_CPU Survey survey(std::string_view text) {
  constexpr size_t kRun = 224;
  size_t line_feeds = 0;
  uint8_t lowest = text.starts_with('\n') ? 0 : 0xff;  // It becomes zero where text is not plain.
  const auto survey_run = [&](size_t size) {
    uint8_t count = 0;
    for (size_t i = 0; i < size; ++i) {
      const auto byte = static_cast<uint8_t>(text[i]);
      const auto not_blank = static_cast<uint8_t>((byte ^ '\n') | (text[i + 1] ^ '\n'));
      count = static_cast<uint8_t>(count + (byte == '\n' ? 1 : 0));
      lowest =
          std::min(std::min(lowest, not_blank), std::min(byte, static_cast<uint8_t>(byte ^ '\r')));
    }
    line_feeds += count;
    text.remove_prefix(size);
  };
  if (text.empty()) return {};
  while (text.size() > kRun) survey_run(kRun);
  survey_run(text.size() - 1);
  return {line_feeds + (text[0] == '\n' ? 1 : 0), lowest != 0 && text[0] != 0 && text[0] != '\r'};
}

/// Stops before the first line that cannot be a key.
KeyLines split(std::string_view text, const Survey& found) {
  KeyLines lines{text, split_at_line_feeds(text, found.line_feeds)};
  BatchVector<std::string_view>& keys = lines.keys;
  if (keys.back().empty()) keys.pop_back();
  const auto is_long = [](std::string_view key) { return key.size() > kLongestKey; };
  if (found.is_plain && !(is_long(text) && std::ranges::any_of(keys, is_long))) return lines;
  const size_t first_nul = text.find('\0');
  size_t count = 0;
  for (const std::string_view line : keys) {
    const auto start = static_cast<size_t>(line.data() - text.data());
    const std::string_view key = without_cr(line);
    if (is_long(key) || first_nul < start + line.size()) {
      lines.text = text.substr(0, start);
      break;
    }
    if (key.empty()) {
      lines.blank_lines.push_back(static_cast<uint32_t>(count));
    } else {
      keys[count++] = key;
    }
  }
  keys.resize(count);
  return lines;
}

/// Keeps blank and long lines, and stops only before one with a NUL.
KeyLines split_any_text(std::string_view text, Survey found) {
  if (const size_t nul = found.is_plain ? kNowhere : text.find('\0'); nul != kNowhere) {
    text = text.substr(0, text.rfind('\n', nul) + 1);
    found.line_feeds = count_byte(text, '\n');
  }
  KeyLines lines{text, split_at_line_feeds(text, found.line_feeds)};
  lines.keys.pop_back();
  if (!found.is_plain) std::ranges::transform(lines.keys, lines.keys.begin(), without_cr);
  return lines;
}

Error nul_in_line(uint64_t number, std::string_view subject) {
  return {Fault::Invalid,
          R"(line {} of {} holds a NUL byte, so it is compressed, UTF-16 or binary; if NULs )"
          R"(separate the keys, as after find -print0, convert them with tr '\0' '\n'. {})",
          number, subject, kOtherWaysIn};
}

/// Why `split` stopped at the line that `rest` begins with.
Error flaw_in_line(std::string_view rest, uint64_t number, std::string_view subject) {
  if (take_line(rest).find('\0') != kNowhere) return nul_in_line(number, subject);
  return {Fault::TooLarge, "line {} of {} is longer than the key limit of {}; send a digest of it",
          number, subject, format_size(kLongestKey)};
}

/// Short compressed data may hold no NUL, so it is known by its first bytes.
std::string_view compression_of(std::string_view input) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kMagic{{
      {kGzipMagic, "gzip"},
      {"\x28\xb5\x2f\xfd", "zstd"},
      {"\xfd\x37zXZ", "xz"},
      {"\x04\x22\x4d\x18", "lz4"},
      {"PK\x03\x04", "zip"},
  }};
  for (const auto& [magic, name] : kMagic) {
    if (input.starts_with(magic)) return name;
  }
  return input.starts_with("BZh") && input.size() > 4 && input.substr(4).starts_with("1AY&SY")
             ? "bzip2"
             : "";
}

/// ASCII letters saved as UTF-16 have a NUL on one side each.
bool looks_like_utf16(std::string_view text) {
  const auto is_nul = [&](size_t at) { return text[at] == '\0'; };
  return text.size() >= 4 && is_nul(0) != is_nul(1) && is_nul(0) == is_nul(2) &&
         is_nul(1) == is_nul(3);
}

/// Drops a byte-order mark, and throws if the first bytes are not those of UTF-8 text.
std::string_view after_signature(std::string_view input, std::string_view subject) {
  if (const std::string_view format = compression_of(input); !format.empty()) {
    throw Error(Fault::Invalid, "{} is compressed with {}; uncompress it{}. {}", subject, format,
                format == "zip" ? ", or if it is a spreadsheet, save it as text" : "",
                kOtherWaysIn);
  }
  if (looks_like_utf16(input)) {
    throw Error(Fault::Invalid,
                "{} has a NUL in every other byte, as UTF-16 does; convert it with iconv -f "
                "UTF-16{} -t UTF-8. {}",
                subject, input.front() == '\0' ? "BE" : "LE", kOtherWaysIn);
  }
  return without_bom(input, subject);
}

/// A CR inside a line is part of its key, unless there is no LF at all.
void refuse_cr_line_ends(std::string_view text, std::string_view subject) {
  if (text.find('\n') == kNowhere && without_cr(text).find('\r') != kNowhere &&
      text.find('\0') == kNowhere) {
    throw Error(Fault::Invalid,
                R"(the lines of {} end in CR alone; convert them with tr '\r' '\n')", subject);
  }
}

/// The JSON token, or the one byte of white space, that `text` begins with. Empty if there is none.
std::string_view json_token(std::string_view text) {
  const char first = text.front();
  if (first == '"') {
    size_t at = 1;
    while (at < text.size() && text[at] != '"' && text[at] != '\n') at += text[at] == '\\' ? 2 : 1;
    return at < text.size() && text[at] == '\n' ? "" : text.substr(0, at + 1);
  }
  if (first == '-' || (first >= '0' && first <= '9'))
    return text.substr(0, text.find_first_not_of("0123456789+-.eE"));
  for (const std::string_view word : {"true", "false", "null"}) {
    if (word.starts_with(text.substr(0, word.size()))) return text.substr(0, word.size());
  }
  return text.substr(0, std::string_view(" \t\r\n,:[]{}").find(first) == kNowhere ? 0 : 1);
}

std::string_view first_lines(std::string_view text, size_t count) {
  std::string_view rest = text;
  for (size_t i = 0; i < count; ++i) take_until(rest, '\n');
  return text.substr(0, text.size() - rest.size());
}

}  // namespace

KeyLines read_key_lines(std::string_view input, std::string_view subject,
                        const std::function<void(size_t)>& before_allocating) {
  const std::string_view text = after_signature(input, subject);
  const Survey found = survey(text);
  if (!found.is_plain) refuse_cr_line_ends(text, subject);
  before_allocating(found.line_feeds + 1);
  KeyLines lines = split(text, found);
  if (lines.text.size() < text.size())
    throw flaw_in_line(text.substr(lines.text.size()), lines.line_count() + 1, subject);
  return lines;
}

void require_text(std::string_view input, std::string_view subject) {
  const std::string_view text = after_signature(input, subject);
  if (const size_t nul = text.find('\0'); nul != kNowhere)
    throw nul_in_line(count_byte(text.substr(0, nul), '\n') + 1, subject);
}

std::string_view text_lines(std::string_view input, std::string_view subject) {
  require_text(input, subject);
  refuse_cr_line_ends(input, subject);
  return without_bom(input, subject);
}

// This only follows the brackets. A parser would not do: it must also recognise a document that is
// malformed or cut short, so that it gets an error and does not become a key.
bool is_json_document(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  const bool is_array = text.starts_with('[');
  if (!is_array && !text.starts_with('{')) return false;
  bool has_keys = false;
  bool spans_lines = false;
  std::string_view token;
  std::string_view previous;  // The last token that was not white space.
  for (size_t depth = 0; !text.empty(); text.remove_prefix(token.size())) {
    const char c = text.front();
    token = json_token(text);
    if (token.empty() || (c == ':' && !previous.starts_with('"'))) return has_keys;
    if (c == ':' && depth == 1)
      has_keys |= previous == R"("keys")" || previous == R"("keys_base64")";
    if (c > ' ') previous = token;
    spans_lines |= c == '\n';
    if (c == '[' || c == '{') ++depth;
    if ((c == ']' || c == '}') && --depth == 0)
      return spans_lines || ((is_array || has_keys) && trim(text.substr(1)).empty());
  }
  return is_array || has_keys || spans_lines;
}

void KeyLineStream::feed(std::string_view bytes) {
  const bool needs_no_decoding = knows_encoding_ && !gunzip_ && input_.empty() &&
                                 returned_bytes_ == 0 && text_.size() + bytes.size() <= kPieceBytes;
  (needs_no_decoding ? text_ : input_) += bytes;
}

/// Moves input to `text_` until that holds a piece, and returns whether it does.
bool KeyLineStream::decode() {
  if (!knows_encoding_) {
    if (!has_ended_ && input_.size() < kGzipMagic.size() && kGzipMagic.starts_with(input_))
      return false;
    if (input_.starts_with(kGzipMagic)) gunzip_.emplace();
    knows_encoding_ = true;
  }
  std::string_view input = input_;
  const size_t full = long_line_bytes_ + kPieceBytes;
  while (text_.size() < full) {
    const size_t size_before = text_.size();
    const size_t most = std::min<size_t>(full - size_before, 64 * kKiB);
    if (!gunzip_) {
      text_ += input.substr(0, most);
      input.remove_prefix(text_.size() - size_before);
    } else if (!gunzip_->inflate(input, text_, most)) {
      throw Error(Fault::Invalid, "the gzip data of {} is damaged; compress it again", subject_);
    }
    if (text_.size() - size_before < most) break;
  }
  input_.erase(0, input_.size() - input.size());
  if (has_ended_ && gunzip_ && text_.size() < full && !gunzip_->is_whole())
    throw Error(Fault::Invalid, "the gzip data of {} is cut short; copy it again", subject_);
  return text_.size() >= full;
}

/// Drops a byte-order mark, and throws unless the input is lines. Returns false, and changes
/// nothing, if too little has come to tell.
bool KeyLineStream::check_start(bool must_decide) {
  if (!must_decide && text_.find('\n') == kNowhere) return false;
  const std::string_view text = after_signature(text_, subject_);
  if (content_ == Content::OnlyKeys && is_json_document(text)) {
    if (!must_decide) return false;
    throw Error(Fault::Invalid, "{} is a JSON {}, not one key a line; convert it with jq -r '{}'",
                subject_, trim(text).starts_with('[') ? "array" : "object",
                trim(text).starts_with('[') ? ".[]" : ".keys[]");
  }
  refuse_cr_line_ends(text, subject_);
  had_bom_ = text.size() < text_.size();
  text_.erase(0, text_.size() - text.size());
  has_started_ = true;
  return true;
}

std::optional<KeyLines> KeyLineStream::next(Wait wait) {
  text_.erase(0, std::exchange(returned_bytes_, 0));
  bool is_full = decode();
  if (!is_full && !has_ended_ && wait == Wait::ForFullPiece) return std::nullopt;
  if (!has_started_ && !check_start(is_full || has_ended_)) return std::nullopt;
  const auto lacks = [this](char byte) { return text_.find(byte, long_line_bytes_) == kNowhere; };
  while (content_ == Content::AnyText && is_full && lacks('\n') && lacks('\0')) {
    long_line_bytes_ = text_.size();
    is_full = decode();
  }
  if (has_ended_ && !is_full && !text_.empty() && !text_.ends_with('\n')) text_ += '\n';

  if (!is_full && lacks('\n')) return std::nullopt;
  long_line_bytes_ = 0;
  std::string_view text = std::string_view(text_).substr(0, text_.rfind('\n') + 1);
  Survey found = survey(text);
  if (found.line_feeds > kPieceLines) {
    text = first_lines(text, kPieceLines);
    found.line_feeds = kPieceLines;
  }
  KeyLines lines = content_ == Content::OnlyKeys ? split(text, found) : split_any_text(text, found);
  if (lines.text.empty()) throw flaw_in_line(text_, returned_lines_ + 1, subject_);
  returned_bytes_ = lines.text.size();
  returned_lines_ += lines.line_count();
  return lines;
}

}  // namespace bloomgauge
