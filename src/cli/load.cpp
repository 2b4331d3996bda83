#include "cli/load.h"

#include <unistd.h>

#include <algorithm>
#include <future>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "cli/key_file.h"
#include "structure/settings.h"

namespace bloomgauge {
namespace {

using namespace std::chrono_literals;

/// The server drops one from the start of each body. Sending one keeps it from taking a key's own
/// first bytes for one.
constexpr std::string_view kBom = "\xef\xbb\xbf";

/// One request's worth of the file.
struct Piece {
  Piece(const KeyLines& read, uint64_t file_position)
      : body(std::string(kBom).append(read.text)), lines(read.line_count()), end(file_position) {
    for (const std::string_view key : read.keys)
      padded_keys += key.back() == ' ' || key.back() == '\t' || key.back() == '\r' ? 1 : 0;
  }

  std::string body;
  uint64_t lines;
  uint64_t end;
  uint64_t padded_keys = 0;
};

struct Tally {
  uint64_t lines = 0;
  uint64_t bytes = 0;
  uint64_t unseen = 0;
  uint64_t seen = 0;
  /// Keys that end in white space, which is seldom meant.
  uint64_t padded_keys = 0;
  /// Sent with no reply.
  uint64_t lines_in_doubt = 0;

  uint64_t keys() const { return unseen + seen; }
};

/// One line of standard error, if that is a terminal. Erased on destruction.
class ProgressBar {
 public:
  /// `size` is zero if unknown.
  explicit ProgressBar(uint64_t size) : size_(size) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { draw(""); }

  void show(const Tally& tally) const {
    constexpr uint64_t kWidth = 30;
    std::string bar;
    if (size_ != 0) {
      const uint64_t done = std::min(tally.bytes, size_);
      bar = fmt::format("[{:<{}}] {:>3}%  ", std::string(done * kWidth / size_, '#'), kWidth,
                        done * 100 / size_);
    }
    draw(fmt::format("{}{} keys", bar, tally.keys()));
  }

 private:
  void draw(const std::string& text) const {
    if (is_terminal_) std::fprintf(stderr, "\r%s\x1b[K", text.c_str());
  }

  const uint64_t size_;
  const bool is_terminal_ = isatty(STDERR_FILENO) != 0;
};

/// Only a 503 is retried. After a lost reply, a second add could count a key twice.
std::string add(Client& client, const LoadOptions& options, const std::string& body) {
  const std::string target = fmt::format("/v1/filters/{}/add?skip_log=off", options.filter);
  auto pause = 250ms;
  for (unsigned attempt = 0;; ++attempt) {
    try {
      return client.post_lines(target, body);
    } catch (const Error& error) {
      if (error.fault() != Fault::Unavailable || attempt == options.retries) throw;
    }
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, 4000ms);
  }
}

void send(Client& client, const LoadOptions& options, const Piece& piece, Tally& tally) {
  std::string answers;
  try {
    answers = add(client, options, piece.body);
  } catch (const Error& error) {
    if (error.fault() == Fault::TimedOut) tally.lines_in_doubt = piece.lines;
    throw;
  }
  if (count_byte(answers, '\n') != piece.lines)
    throw Error(Fault::Invalid, "{} does not answer as bloomgauge does", options.client.server);
  tally.lines += piece.lines;
  tally.bytes = piece.end;
  tally.padded_keys += piece.padded_keys;
  tally.unseen += count_byte(answers, '0');
  tally.seen += count_byte(answers, '1');
}

/// Reads each piece while the one before it is in flight. Only one ever is, which keeps the order.
void send_all(KeyFile& file, Client& client, const LoadOptions& options, Tally& tally) {
  const ProgressBar progress(file.size());
  std::future<void> sending;
  const auto finish_sending = [&] {
    if (sending.valid()) sending.get();
  };
  try {
    while (const auto lines = file.next()) {
      Piece next(*lines, file.bytes_read());
      finish_sending();
      sending = std::async(std::launch::async, [&, piece = std::move(next)] {
        send(client, options, piece, tally);
        progress.show(tally);
      });
    }
  } catch (const Error&) {
    finish_sending();  // If that fails too, it failed at an earlier line.
    throw;
  }
  finish_sending();
}

std::string how_far(const Tally& tally, const KeyFile& file) {
  std::string text = fmt::format("Lines loaded: {}.", tally.lines);
  if (tally.lines_in_doubt != 0)
    text += fmt::format(" The next {} may have been loaded too.", tally.lines_in_doubt);
  if (tally.lines != 0)
    text += fmt::format(" Resume with {}tail -n +{}.", file.is_gzipped() ? "zcat | " : "",
                        tally.lines + 1);
  return text;
}

}  // namespace

void load(const LoadOptions& options) {
  validate_name(options.filter);
  KeyFile file(options.path);
  Client client(options.client);
  Tally tally;
  const auto start = std::chrono::steady_clock::now();
  try {
    add(client, options, "");  // A wrong name or token then fails before a pipe is consumed.
    send_all(file, client, options, tally);
  } catch (const Error& error) {
    throw Error(error.fault(), "{}\n{}", error.what(), how_far(tally, file));
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  fmt::print("Loaded {} keys into {} in {:.2f} s: {} new, {} seen.\n", tally.keys(), options.filter,
             elapsed.count(), tally.unseen, tally.seen);
  if (tally.padded_keys != 0) {
    fmt::print(
        "Keys with trailing spaces: {}. The spaces are part of the key; to drop them, load through "
        "sed 's/[[:space:]]*$//'.\n",
        tally.padded_keys);
  }
}

}  // namespace bloomgauge
