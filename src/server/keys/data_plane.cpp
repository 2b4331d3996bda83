#include "server/keys/data_plane.h"

namespace bloomgauge {
namespace {

Served serve(Call& call, Patience patience, ParseKeyRequest parse) {
  const Catalog& catalog = call.backend.catalog;
  if (!call.state) {
    std::shared_ptr<Holder> holder = catalog.find(call.name, call.type);
    std::unique_ptr<KeyRequest> parsed = parse(call);
    // A write that will wait for a sync or the store must be refused now if at all, before it is
    // applied.
    if (holder->must_wait(parsed->operation())) call.charge_for_waiting();
    parsed->holder = std::move(holder);
    call.state = std::move(parsed);
  }
  auto& request = static_cast<KeyRequest&>(*call.state);
  for (;;) {
    switch (request.holder->try_run(request.operation(), patience, [&call] { call.go_on(); })) {
      case Progress::Done:
        call.respond(request.reply());
        return Served::Answered;
      case Progress::Busy:
        return Served::NeedsWorker;
      case Progress::Queued:
        return Served::Queued;
      case Progress::Replaced:
        request.holder = catalog.find(call.name, call.type);
    }
  }
}

}  // namespace

void add_key_route(Router& router, Route route, ParseKeyRequest parse) {
  route.place = Place::Loop;
  router.add(std::move(route),
             [parse](Call& call, Patience patience) { return serve(call, patience, parse); });
}

void add_one_key_routes(Router& router, const Route& route, ParseKeyRequest parse) {
  Route in_path = route;
  in_path.pattern += "keys/{key}";
  add_key_route(router, std::move(in_path), parse);
  Route in_query = route;
  in_query.pattern += "keys";
  in_query.parameters.insert(0, route.parameters.empty() ? "key" : "key ");
  add_key_route(router, std::move(in_query), parse);
}

}  // namespace bloomgauge
