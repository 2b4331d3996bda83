#pragma once

#include "engine/cache.h"
#include "engine/filter.h"
#include "redis/store.h"

namespace bloomgauge::redis {

/// A Filter or Cache whose definition is in the store. It joins or creates that definition,
/// follows what other sidecars do to it, and answers 503 when the store has lost it. Its data file
/// holds only the settings, the incarnation and this sidecar's tallies.
template <class Base>
class Shared : public Base {
 public:
  /// Without a store it can only be loaded and described.
  Shared(std::string name, const Settings& settings, const Environment& environment, Store* store);

  void create() override { establish(IfPresent::MustMatch, nullptr); }
  bool establish(IfPresent if_present, const Resource* predecessor) override;
  void consult_store() override;
  bool is_gone() const override { return gone_; }
  void discard() override;
  void patch(const SettingsEdit& edit) override;
  void replay(Op op, Reader& in) override;
  void finish_loading() override;

 protected:
  /// Throws, naming the setting, unless a shared one can have these.
  virtual void require_supported(const Settings& settings) const = 0;
  /// Makes the empty data of a new incarnation, and chooses its shards.
  virtual void build(Definition& definition) = 0;
  virtual void demolish(uint64_t incarnation) = 0;
  /// Deletes the data that belongs to the name rather than to an incarnation.
  virtual void clear() {}
  /// Throws if the data cannot be brought in line with `next`.
  virtual void vet(const Definition& next) = 0;
  /// Brings the data, and what is known of it here, in line with the definition, or throws.
  /// Returns false if that must be read again first.
  virtual bool follow(const Definition& definition) = 0;
  /// Work that is better done before the reply to a PUT or PATCH, but need not be.
  virtual void warm_up() {}
  // These are called with the lock held.
  virtual void describe_data(Status& status) const = 0;
  virtual void write_counts(Writer& out) const = 0;
  virtual void read_counts(Reader& in) = 0;

  Store& store() const { return *store_; }
  /// As last read, if that succeeded.
  std::optional<Definition> known() const;
  /// The same, or else after one more try. Throws if it cannot be had.
  Definition ready();
  /// Reads the definition now, and follows it.
  Definition refresh();
  /// Stores a new revision that `change` makes of the current one, unless it returns false.
  void redefine(const std::function<bool(Definition&)>& change);
  /// For data that should be in the store and is not.
  Error lost(std::string_view what) const;

 private:
  bool join(IfPresent if_present, uint64_t predecessor);
  Definition refresh_locked();
  Definition read_and_follow();
  void adopt(const Definition& definition);
  void tidy(uint64_t incarnation);

  void describe(Status& status) const final;
  Resource::Pieces save(Writer& out) const final;
  void write_tallies(Writer& out) const final;
  void do_upkeep() final {}

  Store* store_;
  std::atomic<bool> in_use_{false};  // Established or loaded.
  std::atomic<bool> gone_{false};
  std::atomic<uint64_t> incarnation_{0};  // Zero until it has joined.
  std::timed_mutex refresh_mutex_;
  // Under the lock:
  Definition definition_;
  std::chrono::steady_clock::time_point next_try_;  // Until then, requests do not ask the store.
  std::string trouble_ = "its data is in the store, which has not been read yet";
};

extern template class Shared<Filter>;
extern template class Shared<Cache>;

}  // namespace bloomgauge::redis
