#pragma once

#include <map>
#include <memory>
#include <shared_mutex>
#include <vector>

#include "engine/resource.h"

namespace bloomgauge {

/// Where whole filters and caches are kept.
class Archive {
 public:
  virtual ~Archive() = default;

  /// Stores it in place of whatever had its name, and attaches its journal. Atomic.
  virtual void store(const std::shared_ptr<Resource>& resource) = 0;
  virtual void erase(const Resource& resource) = 0;
};

/// Makes a filter or cache that is not yet created or loaded.
using Factory = std::function<std::shared_ptr<Resource>(const std::string&, const Settings&,
                                                        const Environment&)>;

/// Every filter and cache, by name. Thread-safe.
class Registry {
 public:
  static constexpr size_t kMostResources = 10000;

  using IfPresent = bloomgauge::IfPresent;
  struct Created {
    std::shared_ptr<Resource> resource;
    bool is_new;
  };

  /// Without an archive nothing is stored. Without `make_shared`, "shared": true is refused.
  Registry(const Environment& environment, Archive* archive, Factory make_shared = {})
      : environment_(environment), archive_(archive), make_shared_(std::move(make_shared)) {
    environment_.neighbours = [this] { return list(); };
  }

  const Environment& environment() const { return environment_; }
  std::shared_ptr<Resource> make(const std::string& name, const Settings& settings) const;

  Created create(const std::string& name, Settings settings, IfPresent if_present);
  /// Puts a loaded filter or cache in place of any that has its name. Returns whether none did.
  bool import(const std::shared_ptr<Resource>& resource);
  /// Adds the keys of a loaded filter to the filter that has its name. Returns the result.
  std::shared_ptr<Resource> merge(const std::shared_ptr<Resource>& resource);
  void erase(std::string_view name, Type type);
  /// Lists one that the archive already holds.
  void restore(const std::shared_ptr<Resource>& resource);

  /// Throws if there is none of that type.
  std::shared_ptr<Resource> find(std::string_view name, Type type) const;
  /// Null if there is none.
  std::shared_ptr<Resource> find_any(std::string_view name) const;
  /// In order of name.
  std::vector<std::shared_ptr<Resource>> list() const;

  /// Resource::maintain for each, and forgets those that another sidecar has deleted.
  void maintain();

 private:
  std::shared_ptr<Resource> predecessor(std::string_view name, Type type) const;
  void forget(Resource& resource);
  void install(const std::shared_ptr<Resource>& resource, Resource* old,
               const std::function<void()>& prepare = {});

  Environment environment_;
  Archive* archive_;
  Factory make_shared_;
  std::mutex changes_mutex_;  // Held through the disk work of one create, import, merge or erase.
  mutable std::shared_mutex names_mutex_;
  std::map<std::string, std::shared_ptr<Resource>, std::less<>> names_;
};

}  // namespace bloomgauge
