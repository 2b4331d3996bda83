// The routes that stream a whole filter or cache: export, import, merge and rebuild.

#include <httplib.h>

#include "catalog/filter_rebuild.h"
#include "server/admin/control_plane.h"
#include "server/json.h"
#include "storage/exporter.h"
#include "storage/loader.h"

namespace bloomgauge {
namespace {

Budget& request_memory() { return ControlPlane::call().request.memory.budget(); }

void send_export(Catalog& catalog, Type type, const httplib::Request& request,
                 httplib::Response& response) {
  const std::string name = request.matches.str(1);
  const auto exporter = std::make_shared<Exporter>(catalog.find(name, type), request_memory());
  response.set_header("Content-Disposition",
                      fmt::format("attachment; filename=\"{}.{}\"", name, name_of(type)));
  set_stream(response, "application/octet-stream", [exporter](const Send& send) {
    const Exporter::Piece piece = exporter->read();
    send(piece.bytes);
    return piece.is_last;
  });
}

/// Loads an upload beside the filter or cache that it is for, which is not touched.
std::shared_ptr<Holder> load_upload(const Catalog& catalog, const std::string& name, Type type,
                                    const httplib::ContentReader& read) {
  const auto make = [&](const Settings& settings) {
    if (settings.type != type) {
      throw Error(Fault::Conflict, "the data is that of a {}, not of a {}", name_of(settings.type),
                  name_of(type));
    }
    return catalog.make(name, settings);
  };
  Loader loader(Loader::Source::Upload, make, request_memory());
  read_upload(read, [&](std::string_view bytes) { loader.feed(bytes); });
  return loader.finish();
}

Status rebuild(Catalog& catalog, Call& call, const httplib::ContentReader& read) {
  const bool may_shrink = call.query.flag("shrink");
  FilterRebuild work(catalog, call.name, [&](const std::optional<Settings>& current) {
    return parse_rebuilt_settings(current, call.query);
  });
  read_uploaded_keys(read, [&](Keys keys) { keys.empty() ? work.keep_up() : work.add(keys); });
  return work.finish(may_shrink);
}

}  // namespace

void add_transfer_routes(ControlPlane& plane, Backend& backend) {
  using enum Access;
  Catalog& catalog = backend.catalog;
  for (const Type type : {Type::Filter, Type::Cache}) {
    const std::string path = fmt::format("/v1/{}s/{{name}}/", name_of(type));
    plane.add({"GET", path + "export", Read, "", Place::Transfer},
              [&catalog, type](const httplib::Request& request, httplib::Response& response) {
                catalog.available_status(request.matches.str(1), type);
                send_export(catalog, type, request, response);
              });
    plane.add_upload(
        {.method = "PUT", .pattern = path + "import", .access = Write, .creates = true},
        [&catalog, type](const httplib::Request& request, httplib::Response& response,
                         const httplib::ContentReader& read) {
          const Catalog::Created created =
              catalog.import(load_upload(catalog, request.matches.str(1), type, read));
          response.status = created.is_new ? 201 : 200;
          set_status(response, created.holder->status());
        });
  }
  plane.add_upload(
      {"POST", "/v1/filters/{name}/merge", Write},
      [&catalog](const httplib::Request& request, httplib::Response& response,
                 const httplib::ContentReader& read) {
        const std::string name = request.matches.str(1);
        catalog.available_status(name, Type::Filter);  // So that no upload is made in vain.
        const auto merged = catalog.merge(load_upload(catalog, name, Type::Filter, read));
        set_status(response, merged->status());
      });
  plane.add_upload(
      {"POST", "/v1/filters/{name}/rebuild", Write, "capacity fp_rate kind when_full shrink"},
      [&catalog](const httplib::Request&, httplib::Response& response,
                 const httplib::ContentReader& read) {
        set_status(response, rebuild(catalog, ControlPlane::call(), read));
      });
}

}  // namespace bloomgauge
