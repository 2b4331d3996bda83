#include "link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/text.h"

namespace bloomgauge::bench {
namespace {

void require(bool succeeded, std::string_view action) {
  if (!succeeded) throw Error(Fault::Unavailable, "cannot {}: {}", action, system_error_text());
}

template <class Address>
Descriptor connect_to(int family, const Address& address) {
  Descriptor socket(::socket(family, SOCK_STREAM, 0));
  const timeval patience{.tv_sec = kPatienceSeconds};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(socket.get(), SOL_SOCKET, option, &patience, sizeof patience);
  require(connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
          "connect");
  return socket;
}

}  // namespace

Link::Link(const std::string& address, bool tls) {
  if (const auto port = parse_number<uint16_t>(address)) {
    socket_ = connect_to(AF_INET, sockaddr_in{AF_INET, htons(*port), {htonl(INADDR_LOOPBACK)}});
    const int on = 1;
    setsockopt(descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  } else {
    sockaddr_un path{AF_UNIX};
    address.copy(path.sun_path, sizeof path.sun_path - 1);
    socket_ = connect_to(AF_UNIX, path);
  }
  if (!tls) return;
  static SSL_CTX* const context = SSL_CTX_new(TLS_client_method());
  session_.reset(SSL_new(context), SSL_free);
  SSL_clear_mode(session_.get(), SSL_MODE_AUTO_RETRY);  // A session ticket must not block a read.
  require(SSL_set_fd(session_.get(), descriptor()) == 1 && SSL_connect(session_.get()) == 1,
          "start TLS");
}

void Link::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent =
        session_ ? SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size()))
                 : send(descriptor(), bytes.data(), bytes.size(), 0);
    require(sent > 0 || errno == EINTR, "send");
    if (sent > 0) bytes.remove_prefix(sent);
  }
}

size_t Link::read(std::span<char> buffer) {
  const ssize_t got = session_
                          ? SSL_read(session_.get(), buffer.data(), static_cast<int>(buffer.size()))
                          : recv(descriptor(), buffer.data(), buffer.size(), 0);
  if (got > 0) return got;
  if (got == 0) throw Error(Fault::Unavailable, "the server closed the connection");
  require(session_ && SSL_get_error(session_.get(), -1) == SSL_ERROR_WANT_READ, "receive");
  return 0;
}

}  // namespace bloomgauge::bench
