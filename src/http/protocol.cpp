// The server's only use of cpp-httplib, and so the one place where its versions differ.

#include "http/protocol.h"

#include <httplib.h>

#include <algorithm>
#include <array>

namespace bloomgauge {
namespace {

/// Reads from and writes to memory, so the library never waits on a socket. Nothing is marked
/// `override`, because each version of the library has a different subset of these.
class MemoryStream final : public httplib::Stream {
 public:
  MemoryStream(std::string_view in, std::string& out) : in_(in), out_(out) {}

  // NOLINTBEGIN(modernize-use-override,readability-convert-member-functions-to-static)
  ssize_t read(char* to, size_t size) {
    const size_t count = std::min(size, in_.size());
    for (size_t i = 0; i < count; ++i) to[i] = in_[i];  // It asks for one byte at a time.
    in_.remove_prefix(count);
    return static_cast<ssize_t>(count);
  }
  ssize_t write(const char* from, size_t size) {
    out_.append(from, size);
    return static_cast<ssize_t>(size);
  }
  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  // The library makes a header of each address, unless it holds a line end.
  void get_remote_ip_and_port(std::string& ip, int& /*port*/) const { ip += '\n'; }
  void get_local_ip_and_port(std::string& ip, int& /*port*/) const { ip += '\n'; }
  socket_t socket() const { return 0; }
  time_t duration() const { return 0; }
  // NOLINTEND(modernize-use-override,readability-convert-member-functions-to-static)

 private:
  std::string_view in_;
  std::string& out_;
};

struct Call {
  const Head& head;
  const bool& keep_alive;
  const std::function<Reply()>& handle;
  Reply reply;
  std::exception_ptr failure;
};

/// The library's hooks carry no argument of ours.
thread_local Call* current_call = nullptr;

void run_handler(Call& call, httplib::Response& response) {
  try {
    call.reply = call.handle();
    response.status = call.reply.status;
  } catch (...) {
    call.failure = std::current_exception();
  }
}

/// Just before the library writes it. Any earlier, and it would search the headers again and again
/// for ranges and compression that do not apply.
void fill_response(Call& call, httplib::Response& response) {
  Reply& reply = call.reply;
  httplib::Headers& headers = response.headers;
  response.body = std::move(reply.body);
  headers.clear();
  if (!reply.stream && reply.status != 204)
    headers.emplace("Content-Length", std::to_string(response.body.size()));
  if (!reply.content_type.empty())
    headers.emplace_hint(headers.end(), "Content-Type", reply.content_type);
  if (reply.stream && !call.head.is_http_1_0) headers.emplace("Transfer-Encoding", "chunked");
  if (!call.keep_alive || call.head.is_http_1_0)
    headers.emplace("Connection", call.keep_alive ? "keep-alive" : "close");
  for (auto& header : reply.headers) headers.emplace(std::move(header));
}

template <class Base>
class Responder final : public Base {
 public:
  Responder() {
    this->set_pre_routing_handler([](const httplib::Request&, httplib::Response& response) {
      run_handler(*current_call, response);
      return Base::HandlerResponse::Handled;
    });
    this->set_post_routing_handler([](const httplib::Request&, httplib::Response& response) {
      fill_response(*current_call, response);
    });
  }

  /// The library is always told that the connection closes, which spares it a slow Keep-Alive
  /// header about timeouts that are not its own. `fill_response` tells the client the truth.
  void process(httplib::Stream& stream) {
    bool closed = false;
    // It adds the socket's ports as headers, and every later search would pass over them.
    const auto prepare = [](httplib::Request& request) { request.headers.clear(); };
    if constexpr (requires { this->process_request(stream, true, closed, prepare); }) {
      this->process_request(stream, true, closed, prepare);
    } else {  // From 0.18.
      this->process_request(stream, "\n", 0, "\n", 0, true, closed, prepare);
    }
  }
};

/// The head as the library gets it. The target and the headers stay behind: see Head.
std::string_view library_head(std::string_view method) {
  constexpr std::array<std::string_view, 7> kHeads{
      "GET / HTTP/1.1\r\n\r\n",    "POST / HTTP/1.1\r\n\r\n",  "PUT / HTTP/1.1\r\n\r\n",
      "HEAD / HTTP/1.1\r\n\r\n",   "PATCH / HTTP/1.1\r\n\r\n", "DELETE / HTTP/1.1\r\n\r\n",
      "OPTIONS / HTTP/1.1\r\n\r\n"};
  return *std::find_if(kHeads.begin(), kHeads.end() - 1, [method](std::string_view head) {
    return head.starts_with(method) && head[method.size()] == ' ';
  });
}

}  // namespace

std::function<bool(std::string&)> respond(const Head& head, const bool& keep_alive,
                                          const std::function<Reply()>& handle, std::string& out) {
  static Responder<httplib::Server> responder;
  Call call{head, keep_alive, handle};
  const size_t size_before = out.size();
  MemoryStream stream(library_head(head.method), out);
  current_call = &call;
  responder.process(stream);
  current_call = nullptr;
  if (call.failure) {
    out.resize(size_before);
    std::rethrow_exception(call.failure);
  }
  return head.method == "HEAD" ? nullptr : std::move(call.reply.stream);
}

}  // namespace bloomgauge
