#include "server/transport/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace bloomgauge {
namespace {

Descriptor open_socket(int family) {
  return Descriptor(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void require(bool succeeded, const std::string& address) {
  if (succeeded) return;
  const std::string reason = errno == EADDRINUSE
                                 ? "address in use; stop what is there, or give another address"
                                 : system_error_text();
  throw Error(Fault::Invalid, "cannot listen on {}: {}", address, reason);
}

Listener listen_on_path(const std::string& address, const std::string& path) {
  sockaddr_un name{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof name.sun_path) {
    throw Error(Fault::Invalid, "cannot listen on {}: the path must have 1 to {} bytes", address,
                sizeof name.sun_path - 1);
  }
  path.copy(name.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&name);
  // A socket that nothing answers on was left by an earlier run.
  struct stat status {};
  if (lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode) &&
      connect(open_socket(AF_UNIX).get(), generic, sizeof name) != 0 && errno == ECONNREFUSED) {
    unlink(path.c_str());
  }
  Listener listener{open_socket(AF_UNIX), address, Reach::UnixSocket};
  const int fd = listener.socket.get();
  require(bind(fd, generic, sizeof name) == 0 && chmod(path.c_str(), 0660) == 0 &&
              listen(fd, SOMAXCONN) == 0,
          address);
  return listener;
}

void describe_bound(Listener& listener) {
  sockaddr_storage name{};
  socklen_t size = sizeof name;
  auto* generic = reinterpret_cast<sockaddr*>(&name);
  getsockname(listener.socket.get(), generic, &size);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(generic, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string_view number(host.data());
  listener.address = name.ss_family == AF_INET6 ? fmt::format("[{}]:{}", number, port.data())
                                                : fmt::format("{}:{}", number, port.data());
  listener.reach = number.starts_with("127.") || number == "::1" ? Reach::Loopback : Reach::Network;
}

}  // namespace

Listener listen_on(const std::string& address) {
  if (address.starts_with("unix:")) return listen_on_path(address, address.substr(5));
  const size_t colon = address.rfind(':');
  const std::string port = address.substr(colon + 1);
  std::string host = address.substr(0, colon);
  if (colon == std::string::npos || !parse_number<uint16_t>(port) ||
      host.find('/') != std::string::npos) {
    throw Error(Fault::Invalid,
                "cannot listen on {}: give HOST:PORT, such as 127.0.0.1:9470, or unix:PATH",
                quote(address));
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host == "localhost") host = "127.0.0.1";
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(host.empty() ? nullptr : host.c_str(), port.c_str(), &hints, &found)) {
    throw Error(Fault::Invalid, "cannot listen on {}: {}", address, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, &freeaddrinfo);
  Listener listener{open_socket(found->ai_family)};
  const int fd = listener.socket.get();
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // Accepted sockets inherit it.
  require(bind(fd, found->ai_addr, found->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0, address);
  describe_bound(listener);
  return listener;
}

}  // namespace bloomgauge
