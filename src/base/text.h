#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/huge_pages.h"

namespace bloomgauge {

bool is_utf8(std::string_view bytes);

/// The byte-order mark of UTF-8.
constexpr std::string_view kBom = "\xef\xbb\xbf";
/// Drops a UTF-8 byte-order mark. Throws on UTF-16 and UTF-32, naming `subject`.
std::string_view without_bom(std::string_view text, std::string_view subject);

/// Whether it can stand in a JSON string as it is, with no need to check its encoding.
bool is_plain_ascii(std::string_view bytes);
/// At most how much longer `text` becomes in a JSON string.
size_t json_escape_bytes(std::string_view text);
/// Appends a JSON string, quotes included. `text` must be UTF-8.
void append_json_string(std::string& out, std::string_view text);

/// A user's bytes made fit for a message: quoted, escaped and cut short.
std::string quote(std::string_view bytes);

/// Any bytes as text, with control characters, backslashes and what is not UTF-8 as \xNN.
std::string printable(std::string_view bytes);

std::string to_base64(std::string_view bytes);
/// The standard alphabet, with or without padding. Empty if `text` is anything else.
std::optional<std::string> from_base64(std::string_view text);

/// Decodes %XX, and `+` as a space if asked. Throws on a `%` that two hex digits do not follow.
std::string percent_decode(std::string_view text, bool plus_is_space);

bool equals_ignoring_case(std::string_view left, std::string_view right);

/// Without the spaces, tabs and line ends around it.
std::string_view trim(std::string_view text);

/// Returns what comes before the first `separator`, and leaves what follows it in `text`.
inline std::string_view take_until(std::string_view& text, char separator) {
  const size_t end = text.find(separator);
  const std::string_view taken = text.substr(0, end);
  text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
  return taken;
}

inline std::string_view without_cr(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

/// Takes one line, without its LF or CRLF.
inline std::string_view take_line(std::string_view& text) {
  return without_cr(take_until(text, '\n'));
}

size_t count_byte(std::string_view text, char byte);

/// What lies between the LFs of `text`, which has just `line_feeds` of them. For short lines it is
/// several times faster than `take_line`.
BatchVector<std::string_view> split_at_line_feeds(std::string_view text, size_t line_feeds);

/// The number that is the whole of `text`. An integer may be given a base.
template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number, base...);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

}  // namespace bloomgauge
