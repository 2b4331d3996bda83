#include "base/text.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <simdjson.h>
#include <strings.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/cpu.h"
#include "base/error.h"

namespace bloomgauge {
namespace {

bool needs_json_escape(char c) {
  return static_cast<unsigned char>(c) < 0x20 || c == '"' || c == '\\';
}

/// Bit i is set if byte i of 64 is LF.
uint64_t line_end_bits(const char* bytes) {
  using Sixteen [[gnu::vector_size(16)]] = char;
  uint64_t bits = 0;
  for (size_t at = 0; at < 64; at += 16) {
    const Sixteen matches = load<Sixteen>(bytes + at) == '\n';
#ifdef __x86_64__
    bits |= static_cast<uint64_t>(__builtin_ia32_pmovmskb128(matches)) << at;
#else  // A multiplication gathers one bit from each of eight bytes.
    const auto halves = std::bit_cast<std::array<uint64_t, 2> >(matches);
    for (size_t i = 0; i < 2; ++i) {
      bits |= ((halves[i] & 0x8080808080808080) * 0x0002040810204081 >> 56) << (at + 8 * i);
    }
#endif
  }
  return bits;
}

const unsigned char* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  return bytes.empty() || simdjson::validate_utf8(bytes.data(), bytes.size());
}

std::string_view without_bom(std::string_view text, std::string_view subject) {
  using namespace std::string_view_literals;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ||
      text.starts_with("\0\0\xfe\xff"sv)) {
    throw Error(Fault::Invalid,
                "{} is UTF-16 or UTF-32; save it as UTF-8, or convert it with "
                "iconv -f UTF-16 -t UTF-8",
                subject);
  }
  return text.starts_with(kBom) ? text.substr(kBom.size()) : text;
}

bool is_plain_ascii(std::string_view bytes) {
  // A scan without an early exit is vectorised.
  uint8_t special = 0;
  for (const char c : bytes) {
    special |= static_cast<uint8_t>(static_cast<int8_t>(c) < ' ') | static_cast<uint8_t>(c == '"') |
               static_cast<uint8_t>(c == '\\');
  }
  return special == 0;
}

size_t json_escape_bytes(std::string_view text) {
  size_t bytes = 0;
  for (const char c : text)
    bytes += static_cast<uint8_t>(c) < ' ' ? 5 : static_cast<size_t>(needs_json_escape(c));
  return bytes;
}

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  if (is_plain_ascii(text)) {
    out += text;
  } else {
    for (const char c : text) {
      if (!needs_json_escape(c)) {
        out += c;
      } else if (c == '"' || c == '\\' || c == '\n') {
        out += '\\';
        out += c == '\n' ? 'n' : c;
      } else {
        fmt::format_to(std::back_inserter(out), "\\u{:04x}", static_cast<int>(c));
      }
    }
  }
  out += '"';
}

std::string quote(std::string_view bytes) {
  constexpr size_t kLongest = 130;
  return fmt::format("{:?}{}", bytes.substr(0, kLongest), bytes.size() > kLongest ? "..." : "");
}

std::string printable(std::string_view bytes) {
  const bool is_text = is_utf8(bytes);
  std::string text;
  for (const char c : bytes) {
    const auto byte = static_cast<unsigned char>(c);
    const bool stays = byte >= 0x80 ? is_text : byte >= ' ' && byte != 0x7f && c != '\\';
    text += stays ? std::string(1, c) : fmt::format("\\x{:02x}", byte);
  }
  return text;
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), unsigned_bytes(bytes),
                  static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  for (int i = 0; i < 2 && text.ends_with('='); ++i) text.remove_suffix(1);
  // OpenSSL would take these for padding or skip them, and return other bytes than were meant.
  const auto foreign = [](unsigned char c) { return c != '+' && c != '/' && isalnum(c) == 0; };
  if (text.size() % 4 == 1 || std::any_of(text.begin(), text.end(), foreign)) return std::nullopt;
  std::string padded(text);
  padded.resize((text.size() + 3) / 4 * 4, '=');
  std::string bytes(padded.size() / 4 * 3, '\0');
  EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()), unsigned_bytes(padded),
                  static_cast<int>(padded.size()));
  bytes.resize(text.size() * 3 / 4);
  return bytes;
}

std::string percent_decode(std::string_view text, bool plus_is_space) {
  if (!plus_is_space && text.find('%') == std::string_view::npos) return std::string(text);
  std::string bytes;
  bytes.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      bytes += plus_is_space && text[i] == '+' ? ' ' : text[i];
      continue;
    }
    const std::string_view digits = text.substr(i + 1, 2);
    const auto byte = parse_number<uint8_t>(digits, 16);
    if (digits.size() != 2 || !byte) {
      throw Error(Fault::Invalid,
                  "the URL has a % that two hex digits do not follow; write a percent sign as %25");
    }
    bytes += static_cast<char>(*byte);
    i += 2;
  }
  return bytes;
}

bool equals_ignoring_case(std::string_view left, std::string_view right) {
  return left.size() == right.size() &&
         (left == right || strncasecmp(left.data(), right.data(), left.size()) == 0);
}

BLOOMGAUGE_PER_CPU size_t count_byte(std::string_view text, char byte) {
  // In runs short enough for a byte-wide count, which is what vectorises well.
  constexpr size_t kRun = 192;
  size_t total = 0;
  for (; text.size() >= kRun; text.remove_prefix(kRun)) {
    uint8_t count = 0;
    for (size_t i = 0; i < kRun; ++i)
      count = static_cast<uint8_t>(count + (text[i] == byte ? 1 : 0));
    total += count;
  }
  return total + static_cast<size_t>(std::count(text.begin(), text.end(), byte));
}

BLOOMGAUGE_PER_CPU BatchVector<std::string_view> split_at_line_feeds(std::string_view text,
                                                                     size_t line_feeds) {
  // Four pieces are made at a time, because a loop of the true length is mispredicted. Those past
  // a block's last LF are written over.
  constexpr size_t kAtOnce = 4;
  BatchVector<std::string_view> pieces(line_feeds + kAtOnce);
  std::string_view* next = pieces.data();
  size_t start = 0;
  const auto split_block = [&](const char* block, size_t at) {
    const uint64_t ends = line_end_bits(block);
    if (ends == 0) return;
    std::string_view* const after = next + std::popcount(ends);
    const uint64_t last_end = std::bit_floor(ends);
    for (uint64_t bits = ends; next < after; next += kAtOnce) {
      for (size_t i = 0; i < kAtOnce; ++i, bits &= bits - 1) {
        const size_t end = at + static_cast<size_t>(std::countr_zero(bits | last_end));
        next[i] = {text.data() + start, end - start};
        start = end + 1;
      }
    }
    next = after;
  };
  size_t at = 0;
  for (; at + 64 <= text.size(); at += 64) split_block(&text[at], at);
  std::array<char, 64> last{};
  text.copy(last.data(), last.size(), at);
  split_block(last.data(), at);
  *next = text.substr(start);
  pieces.resize(line_feeds + 1);
  return pieces;
}

std::string_view trim(std::string_view text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; };
  while (!text.empty() && blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && blank(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace bloomgauge
