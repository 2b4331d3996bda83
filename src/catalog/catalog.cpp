#include "catalog/catalog.h"

#include <algorithm>

#include "base/log.h"
#include "catalog/room.h"

namespace bloomgauge {
namespace {

Status unless_unavailable(Status status) {
  if (!status.unavailable.empty()) throw Error(Fault::Unavailable, "{}", status.unavailable);
  return status;
}

/// Whether the edit is {"shared": true} alone, by which a user accepts a loss. No other PATCH may
/// do that in passing, least of all one from a config file.
bool only_shares(const SettingsEdit& edit, Type type) {
  Settings edited{.type = type};
  edit(edited);
  return edited == Settings{.type = type, .shared = true};
}

}  // namespace

/// Held through the disk work of one create, PATCH, import, merge, rebuild or delete.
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

Catalog::Catalog(const Environment& environment, Archive* archive, SequencerFactory make_sequencer)
    : environment_(environment), archive_(archive), make_sequencer_(std::move(make_sequencer)) {
  environment_.neighbours = [this] { return list(); };
  environment_.evictors = &evictors_;
}

std::shared_ptr<Holder> Catalog::find_any(std::string_view name) const {
  const MutexLock lock(names_mutex_);
  const auto found = names_.find(name);
  return found != names_.end() ? found->second : nullptr;
}

std::shared_ptr<Holder> Catalog::find(std::string_view name, Type type) const {
  auto holder = find_any(name);
  if (!holder && make_sequencer_) {
    throw Error(Fault::NotFound, "{}, giving \"shared\": true to join one that other sidecars use",
                no_such(name, type).what());
  }
  if (!holder) throw no_such(name, type);
  if (holder->type() != type) {
    throw Error(Fault::NotFound, "{} is a {}; use /v1/{}s/{}", name, name_of(holder->type()),
                name_of(holder->type()), name);
  }
  return holder;
}

std::shared_ptr<Holder> Catalog::find_up_to_date(std::string_view name, Type type) const {
  auto holder = find(name, type);
  if (!holder->catch_up()) throw no_such(name, type);
  return holder;
}

Status Catalog::current_status(std::string_view name, Type type) const {
  const auto holder = find(name, type);
  Status status = holder->status();
  if (!status.settings.shared || (!status.unavailable.empty() && status.capacity != 0))
    return status;
  try {
    return available_status(name, type);
  } catch (const Error& error) {
    if (error.fault() != Fault::Unavailable) throw;
    status.unavailable = error.what();
    return status;
  }
}

Status Catalog::available_status(std::string_view name, Type type) const {
  return unless_unavailable(find_up_to_date(name, type)->status());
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
  Settings contents = settings;
  contents.shared = false;
  // The overdraft already counts the memory of the one being replaced, so that one is not asked.
  const auto make_room = [this, spared = overdraft != 0 ? name : ""](uint64_t shortfall) {
    return Room(environment_).make(shortfall, spared);
  };
  return std::make_shared<Holder>(name, contents, environment_,
                                  MemoryAccount::BuildingTerms{overdraft, make_room});
}

Catalog::Created Catalog::create(const std::string& name, Settings settings, IfPresent if_present) {
  validate_name(name);
  settings.validate();
  const NameLock lock(*this, name);
  auto old = predecessor(name, settings.type);
  if (old && if_present != IfPresent::Reset) {
    if (if_present != IfPresent::MustMatch) return {old, false};
    if (old->catch_up()) {
      require_same(name, unless_unavailable(old->status()).settings, settings);
      return {old, false};
    }
    old.reset();
  }
  if (settings.random_seed) settings.seed = random_word();
  if (settings.shared) return create_shared(name, settings, if_present, old);
  if (old && old->sequencer()) {
    throw Error(Fault::Conflict,
                "{} {} is shared, and a local one cannot replace it; give \"shared\": true, PATCH "
                "shared to false, or delete it first",
                name_of(settings.type), name);
  }
  // The new tables stay untouched, and so cost nothing, until the old ones have been freed.
  const auto built = make(name, settings, old ? old->memory_bytes() : 0);
  built->create();
  Created created = install(built, old);
  const auto capacity = settings.has_capacity() ? std::optional(settings.capacity) : std::nullopt;
  const auto fp_rate = settings.has_fp_rate() ? std::optional(settings.fp_rate) : std::nullopt;
  log::info(old ? "reset" : "created", {{"filter", name},
                                        {"type", name_of(settings.type)},
                                        {"capacity", capacity},
                                        {"fp_rate", fp_rate},
                                        {"when_full", name_of(settings.when_full)}});
  return created;
}

Catalog::Created Catalog::create_shared(const std::string& name, const Settings& settings,
                                        IfPresent if_present, const std::shared_ptr<Holder>& old) {
  if (const auto sequencer = old ? old->sequencer() : nullptr) {
    sequencer->join(settings, if_present);
    return {old, false};
  }
  const auto holder = unjoined(name, settings.type);
  const bool is_new = sequencer_for(holder)->join(settings, if_present);
  const auto list_it = [&] {
    const MutexLock lock(names_mutex_);
    names_[name] = holder;
  };
  if (old) {
    old->erase(list_it);  // The bookmark has taken the place of its file.
  } else {
    forget_skips(name);
    list_it();
  }
  log::info(is_new ? "created" : "joined", {{"filter", name}, {"type", name_of(settings.type)}});
  // Catching up puts this sidecar on the roll, so that one which joins next knows to wait for it.
  current_status(name, settings.type);
  return {holder, is_new && !old};
}

std::shared_ptr<Holder> Catalog::unjoined(const std::string& name, Type type) const {
  return std::make_shared<Holder>(name, type, "it is catching up with the store", environment_);
}

std::shared_ptr<Sequencer> Catalog::sequencer_for(const std::shared_ptr<Holder>& holder,
                                                  const Bookmark* bookmark) {
  if (make_sequencer_) return make_sequencer_(*this, holder, bookmark);
  throw Error(Fault::Invalid, "shared needs a store; start bloomgauge with --store redis://HOST");
}

std::shared_ptr<Holder> Catalog::patch(const std::string& name, Type type,
                                       const SettingsEdit& edit) {
  const NameLock lock(*this, name);
  auto holder = find(name, type);
  const std::shared_ptr<Sequencer> sequencer = holder->sequencer();
  Settings wanted{.type = type, .shared = sequencer != nullptr};
  edit(wanted);
  const auto newcomer = wanted.shared && !sequencer ? sequencer_for(holder) : nullptr;
  if (sequencer && only_shares(edit, type)) sequencer->accept_loss();
  Patch patch(edit);
  holder->run(patch);
  if (newcomer) newcomer->move_in();
  if (sequencer && !wanted.shared) {
    sequencer->move_out();
    holder->catch_up();
  }
  holder->set_config_error("");
  return holder;
}

Catalog::Created Catalog::import(const std::shared_ptr<Holder>& loaded) {
  validate_name(loaded->name());
  const NameLock lock(*this, loaded->name());
  Created created{predecessor(loaded->name(), loaded->type()), false};
  if (const auto sequencer = created.holder ? created.holder->sequencer() : nullptr) {
    sequencer->import(loaded);
  } else {
    created = install(loaded, created.holder);
  }
  log::info("imported", {{"filter", loaded->name()}});
  return created;
}

std::shared_ptr<Holder> Catalog::merge(const std::shared_ptr<Holder>& loaded) {
  const NameLock lock(*this, loaded->name());
  auto target = find_up_to_date(loaded->name(), Type::Filter);
  if (const auto sequencer = target->sequencer()) {
    sequencer->merge(loaded);
  } else {
    target->merge_with(*loaded, storing(*loaded, target));
  }
  log::info("merged", {{"filter", target->name()}});
  return target;
}

void Catalog::finish_rebuild(const std::shared_ptr<Holder>& holder, Holder& successor,
                             const std::function<void(const Holder::Store&)>& finish) {
  const NameLock lock(*this, holder->name());
  finish(storing(successor, holder));
  log::info("rebuilt", {{"filter", holder->name()}});
}

void Catalog::erase(const std::string& name, Type type) {
  const NameLock lock(*this, name);
  const auto holder = find(name, type);
  if (const auto sequencer = holder->sequencer()) return sequencer->erase();
  forget(*holder);
}

void Catalog::forget(Holder& holder) {
  holder.erase([&] {
    if (find_any(holder.name()).get() != &holder) return;
    if (archive_ != nullptr) archive_->erase(holder);
    forget_skips(holder.name());
    const MutexLock lock(names_mutex_);
    names_.erase(holder.name());
  });
  log::info("deleted", {{"filter", holder.name()}});
}

/// A name's skips go when it is deleted, and again when it is reused, since a request may have
/// reported late or the file may have been removed by hand.
void Catalog::forget_skips(std::string_view name) const {
  if (environment_.skips != nullptr) environment_.skips->forget(name);
}

void Catalog::save_bookmark(const Holder& holder, const Bookmark& bookmark) const {
  if (archive_ != nullptr) archive_->store(holder, bookmark);
}

void Catalog::keep_locally(const std::shared_ptr<Holder>& holder) const {
  holder->stop_sharing(storing(*holder, holder));
  log::info("moved_out", {{"filter", holder->name()}});
}

void Catalog::restore(const std::string& name, const Bookmark& bookmark) {
  const auto holder = unjoined(name, bookmark.settings.type);
  Reader tallies(bookmark.tallies);
  holder->tallies().read(tallies);
  restore(holder);
  sequencer_for(holder, &bookmark);
}

void Catalog::restore(const std::shared_ptr<Holder>& holder, std::shared_ptr<Journal> journal) {
  holder->open(std::move(journal));
  const MutexLock lock(names_mutex_);
  names_[holder->name()] = holder;
}

void Catalog::list_stand_in(const std::shared_ptr<Holder>& holder) {
  const NameLock lock(*this, holder->name());
  if (!find_any(holder->name())) restore(holder);
}

void Catalog::unlist_stand_in(const std::shared_ptr<Holder>& holder) {
  const NameLock lock(*this, holder->name());
  if (find_any(holder->name()) != holder || holder->sequencer() ||
      holder->status().unavailable.empty())
    return;
  const MutexLock names_lock(names_mutex_);
  names_.erase(holder->name());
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
  forget_skips(built->name());
  restore(built, storing(*built, built)());
  return {built, true};
}

Holder::Store Catalog::storing(Holder& contents, const std::shared_ptr<Holder>& owner) const {
  return [this, &contents, owner] {
    return archive_ != nullptr ? archive_->store(contents, owner) : nullptr;
  };
}

}  // namespace bloomgauge
