#include "cli/key_file.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "http/limits.h"

namespace bloomgauge {
namespace {

// Large enough to hide a round trip, and small enough for the least request memory of a server and
// to hold a filter's lock for only a few milliseconds.
constexpr size_t kPieceBytes = kMiB;
constexpr uint64_t kPieceLines = 65536;

/// How long whole lines from a slow pipe may wait for more.
constexpr Millis kLinger = 200;

/// The server drops one from the start of each body. Sending one keeps it from taking a key's own
/// first bytes for one.
constexpr std::string_view kBom = "\xef\xbb\xbf";

bool becomes_readable(int descriptor, Millis within) {
  pollfd wanted{descriptor, POLLIN};
  return within > 0 && poll(&wanted, 1, static_cast<int>(within)) != 0;
}

/// ASCII letters saved as UTF-16 have a NUL on one side each.
bool looks_like_utf16(std::string_view text) {
  const auto is_nul = [&](size_t at) { return text[at] == '\0'; };
  return text.size() >= 4 && is_nul(0) != is_nul(1) && is_nul(0) == is_nul(2) &&
         is_nul(1) == is_nul(3);
}

}  // namespace

KeyFile::KeyFile(const std::string& path) : name_(path == "-" ? "standard input" : path) {
  if (path == "-") return;
  descriptor_ = file_.emplace(path, O_RDONLY).descriptor();
  size_ = file_->size();
}

void KeyFile::fill() {
  const SystemClock clock;
  const Millis deadline = clock.now() + kLinger;
  std::array<char, 64 * kKiB> buffer{};
  while (!has_ended_ && unsent_.size() < kPieceBytes) {
    const bool has_line = unsent_.find('\n') != std::string::npos;
    if (has_line && !becomes_readable(descriptor_, deadline - clock.now())) return;
    const ssize_t count = read(descriptor_, buffer.data(), buffer.size());
    if (count < 0) throw Error(Fault::Invalid, "cannot read {}: {}", name_, system_error_text());
    unsent_.append(buffer.data(), static_cast<size_t>(count));
    has_ended_ = count == 0;
  }
}

void KeyFile::check_start() {
  if (unsent_.starts_with("\x1f\x8b"))
    throw Error(Fault::Invalid, "{} is compressed with gzip; pipe it through zcat", name_);
  unsent_ = std::string(without_bom(unsent_, name_));
  if (looks_like_utf16(unsent_)) {
    throw Error(Fault::Invalid, "{} looks like UTF-16; convert it with iconv -f UTF-16{} -t UTF-8",
                name_, unsent_.front() == '\0' ? "BE" : "LE");
  }
}

std::string KeyFile::flaw_in(std::string_view line) {
  if (line.find('\r') != std::string_view::npos)
    return R"(has a CR with no LF after it; convert lines that end in CR alone with tr '\r' '\n')";
  if (line.size() > limits::kKey) {
    return fmt::format("is longer than the key limit of {}; load a digest of it",
                       format_size(limits::kKey));
  }
  return {};
}

std::optional<KeyFile::Piece> KeyFile::next() {
  fill();
  if (lines_ == 0) check_start();
  Piece piece;
  for (std::string_view rest = unsent_; !rest.empty() && piece.lines < kPieceLines;) {
    const std::string_view line = take_line(rest);
    const std::string flaw = flaw_in(line);
    if (!flaw.empty() && piece.lines == 0)
      throw Error(Fault::Invalid, "line {} of {} {}", lines_ + 1, name_, flaw);
    const bool is_partial = rest.empty() && !has_ended_ && !unsent_.ends_with('\n');
    if (!flaw.empty() || is_partial) break;
    ++piece.lines;
    piece.bytes = unsent_.size() - rest.size();
  }
  if (piece.lines == 0) return std::nullopt;
  piece.body.append(kBom).append(unsent_, 0, piece.bytes);
  unsent_.erase(0, piece.bytes);
  lines_ += piece.lines;
  return piece;
}

}  // namespace bloomgauge
