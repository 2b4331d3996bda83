#include "request_writer.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace bloomgauge::bench {
namespace {

constexpr std::string_view kKey = "{key}";
constexpr std::string_view kSize = "{size}";
constexpr std::string_view kLength = "{length}";  // As wide as the digits that replace it.
constexpr size_t kNumberSize = 8;

char* put(char* out, std::string_view text) { return std::copy(text.begin(), text.end(), out); }

/// Spreads 32 bits over eight letters from a to p, which no protocol needs to escape.
char* put_number(char* out, uint64_t number) {
  number = (number | number << 16) & 0x0000ffff0000ffff;
  number = (number | number << 8) & 0x00ff00ff00ff00ff;
  number = ((number | number << 4) & 0x0f0f0f0f0f0f0f0f) + 0x6161616161616161;
  return put(out, {reinterpret_cast<const char*>(&number), kNumberSize});
}

}  // namespace

RequestWriter::RequestWriter(Form form, std::string_view stems, bool numbered)
    : form_(std::move(form)),
      numbered_(numbered),
      starts_{0},
      length_at_(form_.head.find(kLength)),
      body_at_(form_.head.find("\r\n\r\n") + 4) {
  const size_t key_at = form_.item.find(kKey);
  if (key_at == std::string::npos) throw Error(Fault::Invalid, "the item has no {}", kKey);
  if (stems.empty()) throw Error(Fault::Invalid, "there are no stems on the standard input");
  closing_ = form_.item.substr(key_at + kKey.size()) + form_.separator;
  while (!stems.empty()) {
    const std::string_view stem = take_line(stems);
    std::string opening = form_.item.substr(0, key_at);
    if (const size_t at = opening.find(kSize); at != std::string::npos)
      opening.replace(at, kSize.size(), std::to_string(stem.size() + (numbered ? kNumberSize : 0)));
    openings_ += opening.append(stem);
    starts_.push_back(static_cast<uint32_t>(openings_.size()));
    longest_opening_ = std::max(longest_opening_, opening.size());
  }
}

std::string_view RequestWriter::write(std::span<const uint64_t> keys) {
  if (size_ != 0 && numbered_ && starts_.size() == 2) {
    renumber(keys);
  } else {
    lay_out(keys);
  }
  return {request_.data(), size_};
}

void RequestWriter::renumber(std::span<const uint64_t> keys) {
  const size_t item_size = openings_.size() + kNumberSize + closing_.size();
  char* first = &request_[form_.head.size() + openings_.size()];
  for (size_t i = 0; i < keys.size(); ++i) put_number(first + i * item_size, keys[i]);
}

void RequestWriter::lay_out(std::span<const uint64_t> keys) {
  request_.resize(form_.head.size() + form_.tail.size() +
                  keys.size() * (longest_opening_ + kNumberSize + closing_.size()));
  const auto stems = static_cast<uint32_t>(starts_.size() - 1);
  char* out = put(request_.data(), form_.head);
  for (const uint64_t key : keys) {
    const uint32_t stem = static_cast<uint32_t>(key) % stems;
    out = put(out, {&openings_[starts_[stem]], starts_[stem + 1] - starts_[stem]});
    if (numbered_) out = put_number(out, key);
    out = put(out, closing_);
  }
  size_ = put(out - form_.separator.size(), form_.tail) - request_.data();
  if (length_at_ != std::string::npos)
    fmt::format_to_n(&request_[length_at_], kLength.size(), "{:08}", size_ - body_at_);
}

}  // namespace bloomgauge::bench
