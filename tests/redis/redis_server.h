#pragma once

#include <netinet/in.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "base/file.h"
#include "redis/client/client.h"
#include "support.h"

namespace bloomgauge::redis {

/// The limit only keeps a failure from hanging.
inline void wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("gave up waiting");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

/// A loopback port that stays bound, so that the system gives it to no one else. A server can still
/// listen on it.
struct ReservedPort {
  ReservedPort() {
    const int on = 1;
    setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(holder.get(), generic, size) != 0 || getsockname(holder.get(), generic, &size) != 0) {
      throw std::runtime_error("no free port");
    }
    number = ntohs(address.sin_port);
  }
  std::string text() const { return std::to_string(number); }

  Descriptor holder{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  uint16_t number = 0;
};

/// A real Redis on loopback. Call it with the words of a command.
class RedisServer {
 public:
  /// The checkout's own redis-server, or the system's, or empty.
  static std::string program() {
    namespace fs = std::filesystem;
    for (fs::path folder = fs::read_symlink("/proc/self/exe"); folder.has_relative_path();) {
      folder = folder.parent_path();
      if (fs::exists(folder / ".tools/bin/redis-server")) return folder / ".tools/bin/redis-server";
    }
    return fs::exists("/usr/bin/redis-server") ? "/usr/bin/redis-server" : "";
  }

  explicit RedisServer(Words flags = {}) : flags_(std::move(flags)) { start(); }
  ~RedisServer() { kill(); }

  void start() {
    Words words{program(), "--bind", "127.0.0.1", "--port", port(), "--dir", folder_.path()};
    words.insert(words.end(), {"--logfile", "log", "--save", "", "--cluster-port", bus_port()});
    words.insert(words.end(), flags_.begin(), flags_.end());
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    if (posix_spawn(&pid_, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0) {
      throw std::runtime_error("cannot start redis-server");
    }
    wait_until([this] {
      try {
        return !(*this)({"PING"}).is_error();
      } catch (const Error&) {
        return false;
      }
    });
  }
  void signal(int number) const { ::kill(pid_, number); }
  void kill() {
    if (pid_ == 0) return;
    signal(SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

  Reply operator()(const Words& command) { return admin_.ask(url().endpoint, command); }
  std::string info(const std::string& section, std::string_view name) {
    return std::string(info_field((*this)({"INFO", section}).text, name));
  }
  Url url() const { return {.endpoint = {"127.0.0.1", port_.number}}; }
  std::string port() const { return port_.text(); }
  std::string bus_port() const { return bus_port_.text(); }

 private:
  const Words flags_;
  const TemporaryDirectory folder_;
  ReservedPort port_;
  ReservedPort bus_port_;
  pid_t pid_ = 0;
  Client admin_{url(), {.timeout = kMinute, .allows_replica = true}};
};

}  // namespace bloomgauge::redis
