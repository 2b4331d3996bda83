#include "server/router.h"

namespace bloomgauge {
namespace {

bool fits(const Path& path, const Path& pattern) {
  return path.has_key == pattern.has_key && path.name.empty() == pattern.name.empty() &&
         path.action == pattern.action && path.collection == pattern.collection;
}

}  // namespace

void Router::add(Route route, Serve serve) {
  entries_.push_back({std::move(route), std::move(serve), meter_.routes.emplace_back()});
  Entry& entry = entries_.back();
  entry.path = Path::of(entry.route.pattern);
  entry.meter.method = entry.route.method;
  entry.meter.pattern = entry.route.pattern;
}

const Router::Entry* Router::find(std::string_view method, const Path& path) const {
  if (method == "HEAD") method = "GET";
  for (const Entry& entry : entries_) {
    if (fits(path, entry.path) && entry.route.method == method) return &entry;
  }
  return nullptr;
}

std::string Router::methods_at(const Path& path) const {
  std::string methods;
  for (const Entry& entry : entries_) {
    if (fits(path, entry.path))
      methods.append(methods.empty() ? "" : ", ").append(entry.route.method);
  }
  return methods;
}

}  // namespace bloomgauge
