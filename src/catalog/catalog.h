#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/workers.h"
#include "catalog/holder.h"
#include "catalog/patch.h"

namespace bloomgauge {

/// Where whole filters and caches are kept.
class Archive {
 public:
  virtual ~Archive() = default;

  /// Atomically stores `contents` in place of whatever had its name, and returns the journal for
  /// the changes that follow. `owner` is the holder that will make them.
  virtual std::shared_ptr<Journal> store(Holder& contents,
                                         const std::shared_ptr<Holder>& owner) = 0;
  /// The same for one that is shared, whose contents are in the store.
  virtual void store(const Holder& holder, const Bookmark& bookmark) = 0;
  virtual void erase(const Holder& holder) = 0;
};

/// Every filter and cache, by name. Thread-safe.
///
/// Looking a name up never waits for a disk. The calls that change what a name stands for do, and
/// they take turns for each name.
class Catalog {
 public:
  static constexpr size_t kMostNames = 10000;

  struct Created {
    std::shared_ptr<Holder> holder;
    bool is_new;
  };

  /// Without an archive nothing is stored. Without `make_sequencer`, nothing can be shared.
  Catalog(const Environment& environment, Archive* archive, SequencerFactory make_sequencer = {});
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;

  const Environment& environment() const { return environment_; }

  /// Throws if there is none of that type.
  std::shared_ptr<Holder> find(std::string_view name, Type type) const;
  /// The same, but waits until a shared one knows all that other sidecars have done.
  std::shared_ptr<Holder> find_up_to_date(std::string_view name, Type type) const;
  /// Null if there is none.
  std::shared_ptr<Holder> find_any(std::string_view name) const EXCLUDES(names_mutex_);
  /// Throws if there is none of that type. For a shared one, it waits to learn what other sidecars
  /// have done, unless the store is known to be failing.
  Status current_status(std::string_view name, Type type) const;
  /// The same, but throws if it answers 503. Otherwise it leaves a shared one up to date.
  Status available_status(std::string_view name, Type type) const;
  /// In order of name.
  std::vector<std::shared_ptr<Holder>> list() const EXCLUDES(names_mutex_);

  /// An unlisted holder to create or load, for which others give way. It may overdraw the budget by
  /// the memory of one that it is about to replace.
  std::shared_ptr<Holder> make(const std::string& name, const Settings& settings,
                               uint64_t overdraft = 0) const;
  Created create(const std::string& name, Settings settings, IfPresent if_present);
  std::shared_ptr<Holder> patch(const std::string& name, Type type, const SettingsEdit& edit);
  /// Puts a loaded filter or cache in place of any that has its name.
  Created import(const std::shared_ptr<Holder>& loaded);
  /// Adds the keys of a loaded filter to the filter that has its name, and returns that one.
  std::shared_ptr<Holder> merge(const std::shared_ptr<Holder>& loaded);
  /// Calls `finish` in the name's turn, with the way to store a local `successor` for `holder`.
  void finish_rebuild(const std::shared_ptr<Holder>& holder, Holder& successor,
                      const std::function<void(const Holder::Store&)>& finish);
  void erase(const std::string& name, Type type);
  /// Lists one that the archive already holds, with its journal, or one that is unavailable.
  void restore(const std::shared_ptr<Holder>& holder, std::shared_ptr<Journal> journal = {})
      EXCLUDES(names_mutex_);

  /// Lists an unavailable holder for one that could not be created, unless the name has been taken.
  void list_stand_in(const std::shared_ptr<Holder>& holder);
  /// Frees its name again, unless a reset or an import has given it contents.
  void unlist_stand_in(const std::shared_ptr<Holder>& holder);

  /// Lists a shared one, which answers 503 until it has caught up with the store.
  void restore(const std::string& name, const Bookmark& bookmark);

  // A Sequencer calls these, for what any sidecar has done to a shared one.
  void save_bookmark(const Holder& holder, const Bookmark& bookmark) const;
  void keep_locally(const std::shared_ptr<Holder>& holder) const;
  void forget(Holder& holder) EXCLUDES(names_mutex_);

  /// Holder::maintain for each.
  void maintain() const;

 private:
  class NameLock;

  void forget_skips(std::string_view name) const;
  std::shared_ptr<Holder> predecessor(const std::string& name, Type type) const;
  std::shared_ptr<Sequencer> sequencer_for(const std::shared_ptr<Holder>& holder,
                                           const Bookmark* bookmark = nullptr);
  std::shared_ptr<Holder> unjoined(const std::string& name, Type type) const;
  Created create_shared(const std::string& name, const Settings& settings, IfPresent if_present,
                        const std::shared_ptr<Holder>& old);
  Created install(const std::shared_ptr<Holder>& built, const std::shared_ptr<Holder>& old);
  Holder::Store storing(Holder& contents, const std::shared_ptr<Holder>& owner) const;

  Environment environment_;
  Archive* const archive_;
  const SequencerFactory make_sequencer_;

  mutable Mutex names_mutex_;
  std::map<std::string, std::shared_ptr<Holder>, std::less<>> names_ GUARDED_BY(names_mutex_);
  std::set<std::string> locked_names_ GUARDED_BY(names_mutex_);
  std::condition_variable_any name_unlocked_;
  Workers evictors_{Workers::kUnlimited, 1};
};

}  // namespace bloomgauge
