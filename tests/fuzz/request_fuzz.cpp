// Heads, bodies and targets, through a real Connection.

#include <sys/socket.h>

#include <array>

#include "base/text.h"
#include "fuzz.h"
#include "server/target.h"
#include "server/transport/connection.h"

namespace bloomgauge {
namespace {

using Transcript = std::vector<std::string>;

/// Writes down what each request was read as, or why it was refused.
class Recorder final : public Service {
 public:
  Intake admit(const Request& /*request*/) override { return {}; }
  bool is_monitoring(const Head& /*head*/) const override { return false; }
  Reply refuse(const Error& error) override {
    transcript.emplace_back(error.what());
    return {.status = 400};
  }
  Reply handle(const Request& request) override {
    const Head& head = request.head;
    const Path path = Path::of(head.target);
    const auto key = unless_refused([&] { return percent_decode(path.key, false); });
    const auto context = unless_refused(
        [&] { return std::string(Query(path.query, "context ttl").get("context").value_or("")); });
    transcript.insert(transcript.end(),
                      {key.value_or("refused"), context.value_or("refused"),
                       std::string(request.body), std::string(head.authorization)});
    return {};
  }

  Transcript transcript;
};

Transcript deliver(std::string_view bytes, size_t piece_size) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "sockets open");
  const Descriptor client(ends[0]);
  Recorder recorder;
  Budget memory(16 * kMiB);
  const Listener listener;
  const std::atomic<bool> winding_down{false};
  {
    Connection connection(Channel(Descriptor(ends[1]), nullptr),
                          {recorder, memory, listener, 0, winding_down}, 0);
    static std::array<char, 64 * kKiB + kBodyPadding> scratch;
    for (auto need = Connection::Need::Readable; need != Connection::Need::Nothing;) {
      if (need == Connection::Need::Readable) {
        if (bytes.empty()) break;
        bytes.remove_prefix(
            send(client.get(), bytes.data(), std::min(piece_size, bytes.size()), MSG_NOSIGNAL));
      }
      if (need == Connection::Need::Worker) connection.work();
      if (need == Connection::Need::Writable) recv(client.get(), scratch.data(), scratch.size(), 0);
      need = connection.advance({scratch.data(), scratch.size() - kBodyPadding}, 0);
    }
  }
  require(memory.used() == 0, "a closed connection holds no memory");
  return recorder.transcript;
}

std::string percent_encoded(std::string_view bytes) {
  std::string text;
  for (const unsigned char c : bytes)
    text += isalnum(c) != 0 ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02x}", c);
  return text;
}

std::string chunked(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::string_view chunk = bytes.substr(0, 1 + static_cast<uint8_t>(bytes.front()));
    text += fmt::format("{:x}\r\n{}\r\n", chunk.size(), chunk);
    bytes.remove_prefix(chunk.size());
  }
  return text + "0\r\n\r\n";
}

}  // namespace

void fuzz(std::string_view input) {
  constexpr size_t kWhole = 32 * kKiB;
  const size_t piece_size = 1 + input.size() % 7 + input.size() / 64;
  require(deliver(input, kWhole) == deliver(input, piece_size),
          "requests read the same however their bytes are split");

  const std::string word(input.substr(0, 40));
  const std::string request = fmt::format(
      "PUT /v1/caches/c/keys/{0}?context={0} HTTP/1.1\r\nHost: a\r\n"
      "Transfer-Encoding: chunked\r\n\r\n{1}",
      percent_encoded(word), chunked(input));
  require(deliver(request, kWhole) == Transcript{word, word, std::string(input), ""},
          "any bytes survive as a key, a parameter and a chunked body");
}

}  // namespace bloomgauge
