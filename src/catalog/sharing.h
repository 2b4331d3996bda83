#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "catalog/operation.h"

/// What the catalog needs of a store, without knowing what the store is.
namespace bloomgauge {

class Catalog;
class Holder;

/// What creating does with a name that exists. Await is Keep, except that a shared one whose store
/// is down is listed all the same, and answers 503 until it can be created.
enum class IfPresent { MustMatch, Keep, Await, Reset };

/// The last steps of a rebuild, between which a Sequencer stores the new contents.
class Takeover {
 public:
  virtual ~Takeover() = default;

  /// Brings the successor nearly up to date, while writes go on.
  virtual void approach() = 0;
  /// Completes the successor with writes paused, calls `store`, and takes the successor over.
  virtual void take_over(const std::function<std::shared_ptr<Journal>()>& store) = 0;
};

/// The journal of a shared filter or cache. It puts the operations of all sidecars in one order,
/// and applies them to this sidecar's holder in that order. Thread-safe.
class Sequencer {
 public:
  using Done = std::function<void(std::exception_ptr failure)>;

  virtual ~Sequencer() = default;

  /// Never waits, but may throw a refusal. Otherwise `done` is called later, on another thread, and
  /// must not block. By then a write has been applied, or a read may go ahead and see every write
  /// that was acknowledged before this call. If the sharing has ended meanwhile, `done` is called
  /// with nothing applied.
  virtual void submit(Operation& operation, Done done) = 0;
  virtual void describe(Status& status) const = 0;

  // These wait for the store, and hold for every sidecar.
  /// Takes what the store has under the name, or puts a new one there. Returns whether it did that.
  virtual bool join(const Settings& settings, IfPresent if_present) = 0;
  /// Puts the holder's local contents in the store, and makes it shared.
  virtual void move_in() = 0;
  /// Leaves each sidecar with a local copy, once it has read that far.
  virtual void move_out() = 0;
  virtual void import(const std::shared_ptr<Holder>& loaded) = 0;
  virtual void merge(const std::shared_ptr<Holder>& loaded) = 0;
  /// Goes on without any writes that the store has lost.
  virtual void accept_loss() = 0;
  virtual void erase() = 0;

  /// Has every sidecar send whole hashes from now on. Returns the id for the two calls below.
  virtual uint64_t begin_rebuild() = 0;
  /// Puts `successor` in the store, and has `takeover` put it in the holder.
  virtual void finish_rebuild(uint64_t id, const std::shared_ptr<Holder>& successor,
                              Takeover& takeover) = 0;
  virtual void cancel_rebuild(uint64_t id) = 0;
};

/// What a sidecar keeps on its own disk for a shared filter or cache, in place of the contents.
struct Bookmark {
  Settings settings;
  /// How far it had read the log, by which it notices after a restart that the store has gone back.
  /// This is empty in a file of format version 1.
  std::string progress;
  std::string tallies;
};

/// Makes the Sequencer for a holder. With a bookmark, that starts to catch up by itself.
using SequencerFactory = std::function<std::shared_ptr<Sequencer>(
    Catalog&, const std::shared_ptr<Holder>&, const Bookmark*)>;

}  // namespace bloomgauge
