#include "cli/key_file.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <chrono>

#include "base/error.h"

namespace bloomgauge {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

bool becomes_readable(int descriptor, steady_clock::time_point deadline) {
  const auto left = std::chrono::ceil<milliseconds>(deadline - steady_clock::now()).count();
  pollfd wanted{descriptor, POLLIN};
  return left > 0 && poll(&wanted, 1, static_cast<int>(left)) != 0;
}

}  // namespace

KeyFile::KeyFile(const std::string& path, KeyLineStream::Content content)
    : stream_(path == "-" ? "standard input" : path, content),
      linger_(content == KeyLineStream::Content::OnlyKeys ? 200 : 10) {
  if (path == "-") return;
  descriptor_ = file_.emplace(path, O_RDONLY).descriptor();
  size_ = file_->size();
}

void KeyFile::read_more() {
  const ssize_t count = read(descriptor_, buffer_.data(), buffer_.size());
  if (count < 0)
    throw Error(Fault::Invalid, "cannot read {}: {}", stream_.subject(), system_error_text());
  if (count == 0) stream_.finish();
  stream_.feed({buffer_.data(), static_cast<size_t>(count)});
  bytes_read_ += static_cast<size_t>(count);
}

std::optional<KeyLines> KeyFile::next() {
  using enum KeyLineStream::Wait;
  for (const auto deadline = steady_clock::now() + linger_;; read_more()) {
    if (auto lines = stream_.next(ForFullPiece); lines || stream_.has_ended()) return lines;
    if (becomes_readable(descriptor_, deadline)) continue;
    if (auto lines = stream_.next(ForOneLine)) return lines;
  }
}

}  // namespace bloomgauge
