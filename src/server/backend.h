#pragma once

#include <atomic>
#include <vector>

#include "catalog/catalog.h"
#include "metrics/history.h"
#include "metrics/request_meter.h"
#include "redis/sources.h"
#include "reported/reports.h"
#include "storage/data_directory.h"
#include "storage/skip_log.h"

namespace bloomgauge {

/// What the routes serve.
struct Backend {
  Catalog& catalog;
  SkipLog& skips;
  const DataDirectory* storage;  ///< Null with --in-memory.
  const redis::Sources& sources;
  Reports& reports;
  std::atomic<bool> ready{false};
  std::atomic<bool> reload_failing{false};
  std::atomic<Millis> certificate_expiry{0};  ///< Zero without TLS.
  RequestMeter requests;
  History history;

  /// The status of every filter and cache, without waiting for any.
  std::vector<Status> statuses() const;
  /// The health of the server itself, apart from its filters, caches and sources.
  Assessment assessment() const;

  void require_ready() const {
    if (!ready) throw Error(Fault::Unavailable, "stored data is still loading; try again");
  }
};

}  // namespace bloomgauge
