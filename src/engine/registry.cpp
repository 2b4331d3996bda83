#include "engine/registry.h"

#include "base/log.h"
#include "base/text.h"
#include "engine/local_cache.h"
#include "engine/local_filter.h"

namespace bloomgauge {
namespace {

void require_same_settings(const Resource& resource, const Settings& wanted) {
  const Status status = resource.status();
  if (!status.unavailable.empty()) throw Error(Fault::Unavailable, "{}", status.unavailable);
  require_same(resource.name(), status.settings, wanted);
}

/// A local one in its place would leave this sidecar answering apart from the others.
void require_not_shared(const Resource* old) {
  if (old == nullptr || old->is_gone() || !old->settings().shared) return;
  throw Error(Fault::Conflict,
              "{} {} is shared, and a local one cannot replace it; give \"shared\": true, or "
              "delete it first",
              name_of(old->type()), old->name());
}

}  // namespace

std::shared_ptr<Resource> Registry::make(const std::string& name, const Settings& settings) const {
  if (settings.shared) {
    if (make_shared_) return make_shared_(name, settings, environment_);
    throw Error(Fault::Invalid, "shared needs a store; start bloomgauge with --store redis://HOST");
  }
  if (settings.type == Type::Cache)
    return std::make_shared<LocalCache>(name, settings, environment_);
  return std::make_shared<LocalFilter>(name, settings, environment_);
}

Registry::Created Registry::create(const std::string& name, Settings settings,
                                   IfPresent if_present) {
  validate_name(name);
  settings.validate();
  about_to_block();
  const auto listed = find_any(name);
  if (listed) listed->consult_store();
  const std::lock_guard lock(changes_mutex_);
  if (listed && listed->is_gone()) forget(*listed);
  const auto old = predecessor(name, settings.type);
  if (old && if_present != IfPresent::Reset) {
    if (if_present == IfPresent::MustMatch) require_same_settings(*old, settings);
    return {old, false};
  }
  if (!settings.shared) require_not_shared(old.get());
  if (settings.random_seed) settings.seed = random_word();
  const auto resource = make(name, settings);
  // The old one's memory is about to be freed, and the new one's is untouched until then.
  if (old) resource->allow_overdraft(old->memory_bytes());
  if (old) resource->succeed(*old);
  const bool is_new = resource->establish(if_present, old.get());
  resource->allow_overdraft(0);
  install(resource, old.get());
  const char* event = is_new ? "created" : "joined";
  log::info(old ? "reset" : event, {{"filter", name},
                                    {"type", name_of(settings.type)},
                                    {"capacity", settings.capacity},
                                    {"fp_rate", settings.fp_rate},
                                    {"when_full", name_of(settings.when_full)}});
  return {resource, is_new && !old};
}

bool Registry::import(const std::shared_ptr<Resource>& resource) {
  validate_name(resource->name());
  about_to_block();
  const std::lock_guard lock(changes_mutex_);
  const auto old = predecessor(resource->name(), resource->type());
  require_not_shared(old.get());
  if (old) resource->succeed(*old);
  install(resource, old.get());
  log::info("imported", {{"filter", resource->name()}});
  return !old;
}

std::shared_ptr<Resource> Registry::merge(const std::shared_ptr<Resource>& resource) {
  about_to_block();
  const std::lock_guard lock(changes_mutex_);
  const auto old = find(resource->name(), Type::Filter);
  old->require_available();
  const auto* target = dynamic_cast<const LocalFilter*>(old.get());
  auto* merged = dynamic_cast<LocalFilter*>(resource.get());
  if (target == nullptr || merged == nullptr) {
    throw Error(Fault::Conflict, "only filters that are not shared can be merged");
  }
  // Room cannot be made while the target is locked, so it is made first, for a copy of both.
  Budget& budget = environment_.memory;
  Room room(budget, environment_.neighbours);
  const uint64_t needed = budget.used() + old->memory_bytes() + resource->memory_bytes();
  if (needed > budget.limit()) room.make(needed - budget.limit());
  resource->mark_built();
  resource->succeed(*old);
  install(resource, old.get(), [&] { merged->merge_with(*target); });
  log::info("merged", {{"filter", resource->name()}});
  return resource;
}

void Registry::erase(std::string_view name, Type type) {
  about_to_block();
  const std::lock_guard lock(changes_mutex_);
  const auto old = find(name, type);
  old->discard();
  forget(*old);
}

/// Does nothing if its name has come to stand for another.
void Registry::forget(Resource& resource) {
  if (find_any(resource.name()).get() != &resource) return;
  resource.replace([&] {
    if (archive_ != nullptr) archive_->erase(resource);
    const std::lock_guard names_lock(names_mutex_);
    names_.erase(resource.name());
  });
  log::info("deleted", {{"filter", resource.name()}});
}

void Registry::install(const std::shared_ptr<Resource>& resource, Resource* old,
                       const std::function<void()>& prepare) {
  const auto put_in_place = [&] {
    if (prepare) prepare();
    if (archive_ != nullptr) archive_->store(resource);
    restore(resource);
  };
  if (old == nullptr) return put_in_place();
  old->replace(put_in_place);
}

void Registry::restore(const std::shared_ptr<Resource>& resource) {
  resource->mark_built();
  const std::lock_guard lock(names_mutex_);
  names_[resource->name()] = resource;
}

/// What a new one of this name would replace. Throws if the name cannot be used.
std::shared_ptr<Resource> Registry::predecessor(std::string_view name, Type type) const {
  auto old = find_any(name);
  if (old && old->type() != type) {
    throw Error(Fault::Conflict,
                "{} is the name of a {}, and filters and caches share their names; choose another, "
                "or delete that one",
                name, name_of(old->type()));
  }
  const std::shared_lock lock(names_mutex_);
  if (!old && names_.size() >= kMostResources) {
    throw Error(Fault::NoRoom, "the limit of {} filters and caches is reached; delete one first",
                kMostResources);
  }
  return old;
}

std::shared_ptr<Resource> Registry::find_any(std::string_view name) const {
  const std::shared_lock lock(names_mutex_);
  const auto found = names_.find(name);
  return found != names_.end() ? found->second : nullptr;
}

std::shared_ptr<Resource> Registry::find(std::string_view name, Type type) const {
  auto resource = find_any(name);
  if (resource && resource->type() == type) return resource;
  if (resource) {
    throw Error(Fault::NotFound, "{} is a {}; use /v1/{}s/{}", name, name_of(resource->type()),
                name_of(resource->type()), name);
  }
  throw Error(Fault::NotFound, "there is no {} named {}; create it with PUT /v1/{}s/NAME",
              name_of(type), quote(name), name_of(type));
}

std::vector<std::shared_ptr<Resource>> Registry::list() const {
  const std::shared_lock lock(names_mutex_);
  std::vector<std::shared_ptr<Resource>> resources;
  resources.reserve(names_.size());
  for (const auto& entry : names_) resources.push_back(entry.second);
  return resources;
}

void Registry::maintain() {
  for (const auto& resource : list()) {
    if (!resource->is_gone()) {
      resource->maintain();
    } else if (const std::unique_lock lock(changes_mutex_, std::try_to_lock); lock) {
      forget(*resource);
    }
  }
}

}  // namespace bloomgauge
