#pragma once

#include <functional>
#include <memory>

#include "server/call.h"
#include "server/remedies.h"

namespace httplib {
class ContentReader;
struct Request;
struct Response;
}  // namespace httplib

namespace bloomgauge {

/// The control plane: every route that carries no keys. Each is an ordinary cpp-httplib handler,
/// which runs on a worker and may block. What it throws becomes the reply.
///
/// The transport has already framed the request, and Api has checked its access, its size and the
/// names in its query. The path's first match is the name of the filter or cache, if it has one.
/// The query is `call().query`: the library is not given it, since it takes a request line of only
/// 8 KiB, and a query may hold a key of 64 KiB.
class ControlPlane {
 public:
  using Handler = std::function<void(const httplib::Request&, httplib::Response&)>;
  using UploadHandler = std::function<void(const httplib::Request&, httplib::Response&,
                                           const httplib::ContentReader&)>;

  /// Adds all of its routes to `router`.
  ControlPlane(Router& router, Backend& backend);
  ~ControlPlane();

  void add(Route route, Handler handler);
  /// For a body that streams past the usual limit.
  void add_upload(Route route, UploadHandler handler);

  /// The call that this thread's handler is serving.
  static Call& call();

 private:
  class Library;

  std::string claim(Route route);

  Router& router_;
  std::unique_ptr<Library> library_;
};

// Each file of handlers adds its own routes.
void add_catalog_routes(ControlPlane& plane, Backend& backend);
void add_transfer_routes(ControlPlane& plane, Backend& backend);
void add_skip_routes(ControlPlane& plane, Backend& backend);
void add_report_routes(ControlPlane& plane, Backend& backend);
void add_monitoring_routes(ControlPlane& plane, Backend& backend);
void add_page_routes(ControlPlane& plane, Backend& backend);

/// Sets the body without copying it.
void set_body(httplib::Response& response, std::string body, std::string_view content_type = kJson);

/// How the client of this thread's call reaches this server.
Contact caller_contact();
void set_status(httplib::Response& response, const Status& status);

using Send = std::function<void(std::string_view bytes)>;
/// For a transfer: sets a body that `produce` sends piece by piece, until it returns true.
void set_stream(httplib::Response& response, const char* content_type,
                std::function<bool(const Send&)> produce);
/// Gives each piece of an upload to `take`. Throws if it is cut short.
void read_upload(const httplib::ContentReader& read,
                 const std::function<void(std::string_view)>& take);
/// The same for one key a line. `take` is also called, with no keys, whenever bytes have come.
void read_uploaded_keys(const httplib::ContentReader& read, const std::function<void(Keys)>& take);

}  // namespace bloomgauge
