#include "catalog/catalog.h"

#include <algorithm>

#include "base/log.h"
#include "catalog/room.h"

namespace bloomgauge {
namespace {

Status require_available(Status status) {
  if (!status.unavailable.empty()) throw Error(Fault::Unavailable, "{}", status.unavailable);
  return status;
}

}  // namespace

/// Held through the disk work of one create, PATCH, import, merge or delete.
class Catalog::NameLock {
 public:
  NameLock(Catalog& catalog, std::string name) : catalog_(catalog), name_(std::move(name)) {
    const MutexLock lock(catalog_.names_mutex_);
    while (!catalog_.locked_names_.insert(name_).second)
      catalog_.name_unlocked_.wait(catalog_.names_mutex_);
  }
  NameLock(const NameLock&) = delete;
  NameLock& operator=(const NameLock&) = delete;
  ~NameLock() {
    const MutexLock lock(catalog_.names_mutex_);
    catalog_.locked_names_.erase(name_);
    catalog_.name_unlocked_.notify_all();
  }

 private:
  Catalog& catalog_;
  const std::string name_;
};

Catalog::Catalog(const Environment& environment, Archive* archive)
    : environment_(environment), archive_(archive) {
  environment_.neighbours = [this] { return list(); };
}

std::shared_ptr<Holder> Catalog::find_any(std::string_view name) const {
  const MutexLock lock(names_mutex_);
  const auto found = names_.find(name);
  return found != names_.end() ? found->second : nullptr;
}

std::shared_ptr<Holder> Catalog::find(std::string_view name, Type type) const {
  auto holder = find_any(name);
  if (!holder) throw no_such(name, type);
  if (holder->type() != type) {
    throw Error(Fault::NotFound, "{} is a {}; use /v1/{}s/{}", name, name_of(holder->type()),
                name_of(holder->type()), name);
  }
  return holder;
}

Status Catalog::available_status(std::string_view name, Type type) const {
  return require_available(find(name, type)->status());
}

std::vector<std::shared_ptr<Holder>> Catalog::list() const {
  const MutexLock lock(names_mutex_);
  std::vector<std::shared_ptr<Holder>> holders;
  holders.reserve(names_.size());
  for (const auto& entry : names_) holders.push_back(entry.second);
  return holders;
}

std::shared_ptr<Holder> Catalog::make(const std::string& name, const Settings& settings,
                                      uint64_t overdraft) const {
  if (settings.shared)
    throw Error(Fault::Invalid, "shared needs a store; start bloomgauge with --store redis://HOST");
  // An overdraft is the memory of the one that it replaces, which so has nothing more to give.
  const auto make_room = [this, spared = overdraft != 0 ? name : ""](uint64_t shortfall) {
    return Room(environment_).make(shortfall, spared);
  };
  return std::make_shared<Holder>(name, settings, environment_,
                                  MemoryAccount::BuildingTerms{overdraft, make_room});
}

Catalog::Created Catalog::create(const std::string& name, Settings settings, IfPresent if_present) {
  validate_name(name);
  settings.validate();
  const NameLock lock(*this, name);
  const auto old = predecessor(name, settings.type);
  if (old && if_present != IfPresent::Reset) {
    if (if_present == IfPresent::MustMatch)
      require_same(name, require_available(old->status()).settings, settings);
    return {old, false};
  }
  if (settings.random_seed) settings.seed = random_word();
  // The new tables stay untouched, and so cost nothing, until the old ones have been freed.
  const auto built = make(name, settings, old ? old->memory_bytes() : 0);
  built->create();
  Created created = install(built, old);
  log::info(old ? "reset" : "created", {{"filter", name},
                                        {"type", name_of(settings.type)},
                                        {"capacity", settings.capacity},
                                        {"fp_rate", settings.fp_rate},
                                        {"when_full", name_of(settings.when_full)}});
  return created;
}

std::shared_ptr<Holder> Catalog::patch(const std::string& name, Type type,
                                       const SettingsEdit& edit) {
  const NameLock lock(*this, name);
  auto holder = find(name, type);
  Patch patch(edit);
  holder->run(patch);
  holder->set_config_error("");
  return holder;
}

Catalog::Created Catalog::import(const std::shared_ptr<Holder>& loaded) {
  validate_name(loaded->name());
  const NameLock lock(*this, loaded->name());
  Created created = install(loaded, predecessor(loaded->name(), loaded->type()));
  log::info("imported", {{"filter", loaded->name()}});
  return created;
}

std::shared_ptr<Holder> Catalog::merge(const std::shared_ptr<Holder>& loaded) {
  const NameLock lock(*this, loaded->name());
  auto target = find(loaded->name(), Type::Filter);
  target->merge_with(*loaded, storing(*loaded, target));
  log::info("merged", {{"filter", target->name()}});
  return target;
}

void Catalog::erase(const std::string& name, Type type) {
  const NameLock lock(*this, name);
  const auto holder = find(name, type);
  holder->erase([&] {
    if (archive_ != nullptr) archive_->erase(*holder);
    const MutexLock names_lock(names_mutex_);
    names_.erase(name);
  });
  log::info("deleted", {{"filter", name}});
}

void Catalog::restore(const std::shared_ptr<Holder>& holder, std::shared_ptr<Journal> journal) {
  holder->open(std::move(journal));
  const MutexLock lock(names_mutex_);
  names_[holder->name()] = holder;
}

void Catalog::maintain() const {
  for (const auto& holder : list()) holder->maintain();
}

/// What a new one of this name would replace. Throws if the name cannot be used.
std::shared_ptr<Holder> Catalog::predecessor(const std::string& name, Type type) const {
  auto old = find_any(name);
  if (old && old->type() != type) {
    throw Error(Fault::Conflict,
                "{} is the name of a {}, and filters and caches share their names; choose another, "
                "or delete that one",
                name, name_of(old->type()));
  }
  const MutexLock lock(names_mutex_);
  size_t names = names_.size();  // With those that are being created, this one among them.
  for (const std::string& locked : locked_names_) names += names_.contains(locked) ? 0 : 1;
  if (!old && names > kMostNames) {
    throw Error(Fault::NoRoom, "the limit of {} filters and caches is reached; delete one first",
                kMostNames);
  }
  return old;
}

Catalog::Created Catalog::install(const std::shared_ptr<Holder>& built,
                                  const std::shared_ptr<Holder>& old) {
  if (old) {
    old->replace_with(*built, storing(*built, old));
    return {old, false};
  }
  restore(built, storing(*built, built)());
  return {built, true};
}

Holder::Store Catalog::storing(Holder& contents, const std::shared_ptr<Holder>& owner) const {
  return [this, &contents, owner] {
    return archive_ != nullptr ? archive_->store(contents, owner) : nullptr;
  };
}

}  // namespace bloomgauge
