#pragma once

#include <functional>
#include <memory>

#include "server/call.h"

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
void add_monitoring_routes(ControlPlane& plane, Backend& backend);
void add_page_routes(ControlPlane& plane, Backend& backend);

/// Sets the body without copying it.
void set_body(httplib::Response& response, std::string body, std::string_view content_type = kJson);

}  // namespace bloomgauge
