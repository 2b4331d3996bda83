#include "redis/shared.h"

#include "base/log.h"

namespace bloomgauge::redis {
namespace {

using std::chrono::steady_clock;

/// How often a compare-and-set of the definition may lose before the request gives up.
constexpr int kTries = 8;
constexpr std::chrono::milliseconds kShortWait{500};

Error contended(const std::string& name) {
  return {Fault::Unavailable, "other sidecars keep changing {}; try again", name};
}

}  // namespace

template <class Base>
Shared<Base>::Shared(std::string name, const Settings& settings, const Environment& environment,
                     Store* store)
    : Base(std::move(name), settings, environment), store_(store) {}

template <class Base>
Error Shared<Base>::lost(std::string_view what) const {
  return Error(Fault::Unavailable,
               "the store at {} has lost {} of {} {}, as after a flush or an eviction; restore the "
               "store, or start afresh with PUT and ?reset=true",
               store_->client().source(), what, name_of(this->type()), this->name());
}

template <class Base>
bool Shared<Base>::establish(IfPresent if_present, const Resource* predecessor) {
  require_supported(this->settings());
  this->reserve(0);
  const auto* shared = dynamic_cast<const Shared*>(predecessor);
  bool is_new = true;
  try {
    is_new = join(if_present, shared != nullptr ? shared->incarnation_.load() : 0);
  } catch (const Error& error) {
    if (if_present != IfPresent::Await || error.fault() != Fault::Unavailable) throw;
  }
  in_use_ = true;
  consult_store();
  if (known()) warm_up();
  return is_new;
}

/// Takes the store's definition, or puts its own there. Returns whether the name was free.
///
/// The data is built before the definition names it, so no sidecar sees half of it, and one that
/// loses a race has touched nothing of the winner's.
template <class Base>
bool Shared<Base>::join(IfPresent if_present, uint64_t predecessor) {
  const Settings settings = this->settings();
  const bool resets = if_present == IfPresent::Reset;
  for (int tries = 0; tries < kTries; ++tries) {
    const std::optional<Definition> found = store_->read(this->name());
    const bool exists = found && !found->deleted;
    if (exists && found->settings.type != settings.type) {
      throw Error(Fault::Conflict, "{} is the name of a {} in the store; choose another",
                  this->name(), name_of(found->settings.type));
    }
    if (exists && !resets) {
      if (if_present == IfPresent::MustMatch) require_same(this->name(), found->settings, settings);
      adopt(*found);
      return false;
    }
    Definition next{settings, random_word() | 1};
    next.succeeds = resets || found.has_value();
    try {
      build(next);
    } catch (const Error&) {
      tidy(next.incarnation);
      throw;
    }
    if (!store_->swap(this->name(), found, next)) {
      tidy(next.incarnation);
      continue;
    }
    if (exists) tidy(found->incarnation);
    if (predecessor != 0 && !(exists && predecessor == found->incarnation)) tidy(predecessor);
    if (resets) clear();
    adopt(next);
    return !exists;
  }
  throw contended(this->name());
}

/// Nothing names the data any more, so a failure only wastes the store's memory.
template <class Base>
void Shared<Base>::tidy(uint64_t incarnation) try {
  demolish(incarnation);
} catch (const Error& error) {
  log::warning("store_keys_left", {{"filter", this->name()},
                                   {"incarnation", fmt::format("{:016x}", incarnation)},
                                   {"reason", error.what()}});
}

template <class Base>
void Shared<Base>::adopt(const Definition& definition) {
  const std::lock_guard lock(this->lock_);
  const bool is_other = incarnation_.exchange(definition.incarnation) != definition.incarnation;
  if (is_other || this->settings_ != definition.settings) this->tallies_changed();
  definition_ = definition;
  this->adopt_settings(definition.settings);
}

template <class Base>
Definition Shared<Base>::read_and_follow() {
  if (incarnation_ == 0) join(IfPresent::Keep, 0);
  for (int tries = 0; tries < kTries; ++tries) {
    const std::optional<Definition> found = store_->read(this->name());
    if (!found) throw lost("the definition");
    if (found->deleted || found->settings.type != this->type()) {
      gone_ = true;
      throw Error(Fault::NotFound, "{} {} was deleted; create it with PUT", name_of(this->type()),
                  this->name());
    }
    if (found->incarnation != incarnation_ && !found->succeeds) throw lost("the earlier contents");
    adopt(*found);
    if (follow(*found)) return *found;
  }
  throw contended(this->name());
}

template <class Base>
Definition Shared<Base>::refresh_locked() {
  const auto began = steady_clock::now();
  try {
    const Definition definition = read_and_follow();
    const std::lock_guard lock(this->lock_);
    trouble_.clear();
    return definition;
  } catch (const Error& error) {
    // A store that fails slowly is left to the background, so that it ties up no workers.
    const auto took = steady_clock::now() - began;
    const std::lock_guard lock(this->lock_);
    trouble_ = error.what();
    next_try_ = began + (took > kShortWait && !gone_ ? 3 * took : took);
    throw;
  }
}

template <class Base>
Definition Shared<Base>::refresh() {
  about_to_block();
  const std::lock_guard lock(refresh_mutex_);
  return refresh_locked();
}

template <class Base>
void Shared<Base>::consult_store() try {
  if (in_use_ && !gone_) refresh();
} catch (const Error&) {
  // Its status now gives the reason.
}

template <class Base>
std::optional<Definition> Shared<Base>::known() const {
  const std::shared_lock lock(this->lock_);
  return trouble_.empty() ? std::optional(definition_) : std::nullopt;
}

template <class Base>
Definition Shared<Base>::ready() {
  if (const auto definition = known()) return *definition;
  about_to_block();
  if (const std::shared_lock lock(this->lock_);
      !trouble_.empty() && steady_clock::now() < next_try_) {
    throw Error(Fault::Unavailable, "{}", trouble_);
  }
  // The system clock, because ThreadSanitizer does not see waits on the steady one.
  const std::unique_lock turn(refresh_mutex_, std::chrono::system_clock::now() + kShortWait);
  if (const auto definition = known()) return *definition;
  if (turn) return refresh_locked();
  const std::shared_lock lock(this->lock_);
  throw Error(Fault::Unavailable, "{}", trouble_);
}

template <class Base>
void Shared<Base>::redefine(const std::function<bool(Definition&)>& change) {
  for (int tries = 0; tries < kTries; ++tries) {
    const Definition current = refresh();
    Definition next = current;
    if (!change(next)) return;
    ++next.revision;
    current.settings.validate_change_to(next.settings);
    require_supported(next.settings);
    vet(next);
    if (!store_->swap(this->name(), current, next)) continue;
    refresh();
    this->accepted_write();
    return warm_up();
  }
  throw contended(this->name());
}

template <class Base>
void Shared<Base>::patch(const SettingsEdit& edit) {
  redefine([&](Definition& next) {
    const Settings before = next.settings;
    edit(next.settings);
    return next.settings != before;
  });
}

/// Leaves a mark in place of the definition, by which other sidecars tell a delete from a flush.
template <class Base>
void Shared<Base>::discard() {
  if (gone_) return;
  for (int tries = 0; tries < kTries; ++tries) {
    const std::optional<Definition> found = store_->read(this->name());
    if (found && found->settings.type != this->type()) return;
    clear();  // First too: once the mark is there, a delete that fails cannot be repeated.
    if (!store_->swap(this->name(), found, {.settings = this->settings(), .deleted = true}))
      continue;
    if (found && !found->deleted && found->incarnation != incarnation_) tidy(found->incarnation);
    tidy(incarnation_);
    return clear();
  }
  throw contended(this->name());
}

template <class Base>
void Shared<Base>::describe(Status& status) const {
  status.source = store_ != nullptr ? store_->client().source() : "store";
  status.unavailable = trouble_;
  if (trouble_.empty()) describe_data(status);
}

template <class Base>
Resource::Pieces Shared<Base>::save(Writer& /*out*/) const {
  return [](Writer& /*piece*/) { return false; };
}

template <class Base>
void Shared<Base>::write_tallies(Writer& out) const {
  out.put(incarnation_.load());
  this->settings_.write(out);
  write_counts(out);
}

template <class Base>
void Shared<Base>::replay(Op op, Reader& in) {
  if (op != Op::Tallies) this->reject(op);
  incarnation_ = in.get<uint64_t>();
  const Settings settings = Settings::read(in);
  expect_stored(settings.shared && settings.type == this->type(), "settings of another type");
  this->adopt_settings(settings);
  read_counts(in);
}

template <class Base>
void Shared<Base>::finish_loading() {
  this->charge(0);
  in_use_ = true;
}

template class Shared<Filter>;
template class Shared<Cache>;

}  // namespace bloomgauge::redis
