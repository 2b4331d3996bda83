#include "reply_reader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace bloomgauge::bench {
namespace {

constexpr size_t kLeastRoom = 64 << 10;  // More than a TLS record, so none is left half read.

[[noreturn]] void refuse(std::string_view reply) {
  throw Error(Fault::Invalid, "unexpected reply: {}", reply.substr(0, 600));
}

int64_t leading_number(std::string_view text) {
  int64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) refuse(text);
  return number;
}

}  // namespace

std::optional<uint64_t> ReplyReader::read_from(Link& link) {
  if (buffer_.size() < progress_.received + kLeastRoom)
    buffer_.resize(2 * (progress_.received + kLeastRoom));
  progress_.received += link.read(std::span(buffer_).subspan(progress_.received));
  const std::string_view reply(buffer_.data(), progress_.received);
  if (!(expected_.http ? read_http(reply) : read_resp(reply))) return std::nullopt;
  return std::exchange(progress_, {}).yes;
}

bool ReplyReader::read_http(std::string_view reply) {
  constexpr std::string_view kLength = "Content-Length: ";
  const size_t head_end = reply.find("\r\n\r\n");
  if (head_end == std::string_view::npos) return false;
  const size_t length_at = reply.find(kLength);
  if (!reply.starts_with("HTTP/1.1 200") || length_at > head_end) refuse(reply);
  const std::string_view body = reply.substr(head_end + 4);
  if (std::ssize(body) < leading_number(reply.substr(length_at + kLength.size()))) return false;
  if (expected_.mark) {
    progress_.yes = count_byte(body, *expected_.mark);
  } else if (!read_resp(body)) {
    refuse(reply);
  }
  return true;
}

bool ReplyReader::read_resp(std::string_view reply) {
  while (progress_.values < expected_.values) {
    const std::string_view rest = reply.substr(progress_.parsed);
    size_t size = std::find(rest.begin(), rest.end(), '\n') - rest.begin() + 1;
    if (size > rest.size()) return false;
    switch (rest.front()) {
      case '*':
        progress_.values -= leading_number(rest.substr(1));
        break;
      case ':':
        progress_.yes += leading_number(rest.substr(1));
        break;
      case '+':
        ++progress_.yes;
        break;
      case '$':
        if (const int64_t length = leading_number(rest.substr(1)); length >= 0) {
          size += length + 2;
          if (size > rest.size()) return false;
          ++progress_.yes;
        }
        break;
      default:
        refuse(rest);
    }
    progress_.parsed += size;
    ++progress_.values;
  }
  return true;
}

}  // namespace bloomgauge::bench
