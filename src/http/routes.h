#pragma once

#include <atomic>
#include <span>

#include "engine/registry.h"
#include "http/access.h"
#include "http/target.h"
#include "metrics/history.h"
#include "metrics/request_meter.h"
#include "redis/sources.h"
#include "storage/data_directory.h"
#include "storage/skip_log.h"

namespace bloomgauge {

/// What the routes serve.
struct Backend {
  Registry& registry;
  SkipLog& skips;
  const DataDirectory* storage = nullptr;
  const redis::Sources* sources = nullptr;
  std::atomic<bool> ready{false};
  RequestMeter requests;
  History history;

  /// Of every filter and cache, without waiting for any.
  std::vector<Status> statuses() const;
  void require_ready() const;
};

/// A request that has been matched to its route and allowed.
struct Call {
  Backend& backend;
  const Head& head;
  std::string_view body;  ///< Uncompressed, and padded.
  Allowance& memory;
  Upload* upload;
  Type type;
  std::string name;
  std::string key;
  Query query;

  /// The filter or cache that the path names. Throws if it is unknown or cannot answer.
  template <class T = Resource>
  std::shared_ptr<T> resource() const {
    auto found = backend.registry.find(name, type);
    found->require_available();
    return std::static_pointer_cast<T>(std::move(found));
  }
};

/// May throw Error, WouldBlock, or Replaced, on which it is called again.
using Handler = Reply(const Call&);

struct Route {
  std::string_view method;
  std::string_view pattern;
  Access access;
  Handler* handler;
  std::string_view parameters;  ///< The query's names, with spaces between.
  bool streams_body = false;
};

/// Every route.
std::span<const Route> all_routes();

namespace routes {

// resource_routes.cpp: for filters and caches alike.
Handler list, create, status, patch, erase, export_bytes, import_bytes, merge;
std::unique_ptr<Upload> begin_upload(const Call& call);

// filter_routes.cpp
Handler add, check, remove, add_one, check_one, remove_one, rotate, skips;

// cache_routes.cpp
Handler get, put, invalidate, get_one, put_one, invalidate_one, rebuild, fill, stats, commands;

// page_routes.cpp
Handler page, page_style, page_script, openapi, history;

// service_routes.cpp
Handler metrics, healthz, readyz;

}  // namespace routes
}  // namespace bloomgauge
