// How a request passes from the transport to cpp-httplib. All that differs between the library's
// versions is here and in library_stream.h.

#include "server/admin/control_plane.h"

#include <httplib.h>

#include <cassert>

#include "base/finally.h"
#include "base/key_lines.h"
#include "base/log.h"
#include "base/text.h"
#include "server/admin/library_stream.h"
#include "server/json.h"
#include "server/keys/batch.h"
#include "server/transport/response.h"

namespace bloomgauge {
namespace {

/// The library cannot pass our own data to its hooks and handlers, so they find the call here.
thread_local Call* current_call = nullptr;

void set_reply(httplib::Response& response, Reply reply) {
  response.status = reply.status;
  response.headers.clear();
  set_body(response, std::move(reply.body), reply.content_type);
  for (const auto& [name, value] : reply.headers) response.set_header(name, value);
}

/// Replaces the library's headers about the connection, which the transport manages, and about
/// ranges, which are not served.
void finish_headers(const httplib::Request& /*request*/, httplib::Response& response) {
  const Call& call = ControlPlane::call();
  for (const char* name : {"Connection", "Keep-Alive", "Accept-Ranges"})
    response.headers.erase(name);
  const std::string_view connection = connection_header(call.request.head, call.request.keep_alive);
  if (!connection.empty()) response.set_header("Connection", std::string(connection));
  call.count_response(response.status);
}

/// The library's server without its sockets and threads. It is a template so that it can ask which
/// form of `process_request` its base has.
template <class Base>
class Socketless : public Base {
 public:
  Socketless() {
    // Without a socket number, the library assumes that it has stopped, and ends each stream.
    this->svr_sock_ = 0;
    this->set_payload_max_length(std::numeric_limits<size_t>::max());
  }

  bool process(httplib::Stream& stream) {
    bool closed = false;
    if constexpr (requires { this->process_request(stream, true, closed, nullptr); }) {
      return this->process_request(stream, true, closed, nullptr);
    } else {  // From version 0.18.
      return this->process_request(stream, "", 0, "", 0, true, closed, nullptr);
    }
  }
};

}  // namespace

class ControlPlane::Library final : public Socketless<httplib::Server> {
 public:
  Library() {
    set_post_routing_handler(finish_headers);
    set_exception_handler(
        [](const httplib::Request&, httplib::Response& response,
           const std::exception_ptr& failure) { set_reply(response, call().reply_for(failure)); });
    set_error_handler(HandlerWithResponse([](const httplib::Request&, httplib::Response& response) {
      if (!response.body.empty()) return HandlerResponse::Unhandled;
      set_reply(response, problem({Fault::Invalid, "a header line is not Name: value"}));
      return HandlerResponse::Handled;
    }));
  }

  void serve(Call& served) {
    current_call = &served;
    const Finally leaving([] { current_call = nullptr; });
    LibraryStream stream(served);
    try {
      if (!process(stream)) served.request.keep_alive = false;
    } catch (const std::exception& error) {
      // A content provider failed. With the connection cut, the client cannot take it for whole.
      log::warning("connection_dropped", {{"reason", error.what()}});
      served.request.keep_alive = false;
    }
  }
};

ControlPlane::ControlPlane(Router& router, Backend& backend)
    : router_(router), library_(std::make_unique<Library>()) {
  for (const auto add_routes : {add_monitoring_routes, add_catalog_routes, add_transfer_routes,
                                add_skip_routes, add_report_routes, add_page_routes}) {
    add_routes(*this, backend);
  }
}

ControlPlane::~ControlPlane() = default;

Call& ControlPlane::call() {
  assert(current_call != nullptr);
  return *current_call;
}

/// Has the router send the route's requests to the library. Returns the library's pattern for it.
std::string ControlPlane::claim(Route route) {
  assert(route.place != Place::Loop);
  std::string pattern = fmt::format(fmt::runtime(route.pattern), fmt::arg("name", "([^/]+)"));
  router_.add(std::move(route), [this](Call& served, Patience /*patience*/) {
    library_->serve(served);
    return Served::Answered;
  });
  return pattern;
}

void ControlPlane::add(Route route, Handler handler) {
  const std::string_view method = route.method;
  const std::string pattern = claim(std::move(route));
  if (method == "GET") {
    library_->Get(pattern, std::move(handler));
  } else if (method == "PUT") {
    library_->Put(pattern, std::move(handler));
  } else if (method == "POST") {
    library_->Post(pattern, std::move(handler));
  } else if (method == "PATCH") {
    library_->Patch(pattern, std::move(handler));
  } else {
    assert(method == "DELETE");
    library_->Delete(pattern, std::move(handler));
  }
}

void ControlPlane::add_upload(Route route, UploadHandler handler) {
  const std::string_view method = route.method;
  route.place = Place::Transfer;
  const std::string pattern = claim(std::move(route));
  if (method == "PUT") {
    library_->Put(pattern, std::move(handler));
  } else {
    assert(method == "POST");
    library_->Post(pattern, std::move(handler));
  }
}

void set_body(httplib::Response& response, std::string body, std::string_view content_type) {
  response.body = std::move(body);
  response.set_header("Content-Type", std::string(content_type));
}

Contact caller_contact() {
  const Request& request = ControlPlane::call().request;
  const Head& head = request.head;
  const Listener& listener = request.listener;
  // Each command of each status repeats the URL, so its length is bounded.
  constexpr size_t kLongest = 300;
  const auto is_usable = [](std::string_view text) {
    return !text.empty() && text.size() <= kLongest;
  };
  Contact contact{.needs_token = !head.authorization.empty()};
  if (std::string_view url = head.base_url;
      is_usable(url) && (url.starts_with("http://") || url.starts_with("https://"))) {
    if (url.ends_with('/')) url.remove_suffix(1);
    contact.url = printable(url);
  } else if (listener.reach == Reach::UnixSocket) {
    contact.url = "http://localhost";
    contact.unix_socket = listener.address.substr(std::string_view("unix:").size());
  } else {
    contact.url = (listener.is_tls ? "https://" : "http://") +
                  (is_usable(head.host) ? printable(head.host) : listener.address);
  }
  return contact;
}

void set_status(httplib::Response& response, const Status& status) {
  set_body(response, status_text(status, caller_contact()));
}

void set_stream(httplib::Response& response, const char* content_type,
                std::function<bool(const Send&)> produce) {
  const auto provider = [produce = std::move(produce)](size_t /*offset*/, httplib::DataSink& sink) {
    bool is_sent = true;
    const bool is_last = produce([&](std::string_view bytes) {
      is_sent = is_sent && (bytes.empty() || sink.write(bytes.data(), bytes.size()));
    });
    if (is_sent && is_last) sink.done();
    return is_sent;
  };
  Request& request = ControlPlane::call().request;
  if (request.head.is_http_1_0) {
    request.keep_alive = false;  // It has no chunks, so closing ends the body.
    response.set_content_provider(content_type, provider);
  } else {
    response.set_chunked_content_provider(content_type, provider);
  }
}

void read_upload(const httplib::ContentReader& read,
                 const std::function<void(std::string_view)>& take) {
  const bool is_whole = read([&](const char* bytes, size_t size) {
    take({bytes, size});
    return true;
  });
  if (!is_whole) throw Error(Fault::Invalid, "the upload could not be read to its end");
}

void read_uploaded_keys(const httplib::ContentReader& read, const std::function<void(Keys)>& take) {
  // One piece of the upload, with a view and a hash for each line.
  ControlPlane::call().request.memory.charge(KeyLineStream::kPieceBytes +
                                             KeyLineStream::kPieceLines * 32);
  KeyLineStream lines("the upload");
  const auto take_lines = [&] {
    while (const auto piece = lines.next()) take(piece->keys);
  };
  bool has_line_end = false;
  read_upload(read, [&](std::string_view bytes) {
    has_line_end = has_line_end || bytes.find('\n') != std::string_view::npos;
    lines.feed(bytes);
    take_lines();
    take({});
  });
  lines.finish();
  while (const auto piece = lines.next()) {
    if (!has_line_end && !lines.is_gzipped() && !piece->keys.empty())
      refuse_joined_lines(piece->keys.front(), ControlPlane::call().request.head.content_type);
    take(piece->keys);
  }
}

}  // namespace bloomgauge
