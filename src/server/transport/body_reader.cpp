#include "server/transport/body_reader.h"

#include "base/error.h"
#include "base/text.h"

namespace bloomgauge {

BodyReader::BodyReader(const Head& head)
    : is_chunked_(head.is_chunked),
      state_(head.content_length != 0 ? State::Data : State::Done),
      remaining_(head.content_length) {
  if (is_chunked_) state_ = State::Size;
}

std::string_view BodyReader::take(std::string_view& input) {
  if (state_ == State::Data) {
    const std::string_view data = input.substr(0, remaining_);
    input.remove_prefix(data.size());
    remaining_ -= data.size();
    framing_bytes_ = 0;
    if (remaining_ == 0) state_ = is_chunked_ ? State::DataEnd : State::Done;
    return data;
  }
  constexpr uint64_t kMostFraming = 1024;
  const bool has_end = input.find('\n') != std::string_view::npos;
  const std::string_view text = take_until(input, '\n');
  framing_bytes_ += text.size() + (has_end ? 1 : 0);
  if (framing_bytes_ > kMostFraming) {
    throw Error(Fault::Invalid, "a chunk's size line or the trailer is past the limit of 1 KiB");
  }
  line_ += text;
  if (has_end) end_line();
  return {};
}

void BodyReader::end_line() {
  std::string_view line = trim(line_);
  if (state_ == State::Size) {
    const auto size = parse_number<uint64_t>(trim(take_until(line, ';')), 16);
    if (!size) throw Error(Fault::Invalid, "a chunk does not begin with its size in hexadecimal");
    remaining_ = *size;
    state_ = remaining_ != 0 ? State::Data : State::Trailer;
  } else if (state_ == State::DataEnd) {
    if (!line.empty()) throw Error(Fault::Invalid, "a chunk is longer than its size says");
    state_ = State::Size;
  } else if (line.empty()) {
    state_ = State::Done;
  }
  line_.clear();
}

}  // namespace bloomgauge
