// The entries of a shared log. docs/format.md gives their bytes.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/hash.h"

namespace bloomgauge::redis {

/// The id that the store gives an entry. Its time is the clock that all sidecars go by.
struct EntryId {
  Millis time = 0;
  uint64_t serial = 0;

  static EntryId parse(std::string_view text);
  std::string text() const;
};

/// Who wrote an entry, and which of theirs it is. A store that has gone back can give an id out
/// twice, but a stamp is never used for two different entries.
struct Stamp {
  uint64_t writer = 0;
  uint64_t sequence = 0;

  bool operator==(const Stamp&) const = default;
};

/// The last entry that a reader has applied.
struct Position {
  EntryId id;
  Stamp stamp;
};

enum class EntryKind : uint8_t {
  Commands = 1,    ///< The writes of one round.
  Mark = 2,        ///< A sidecar is alive, and the log holds all that it does.
  Checkpoint = 3,  ///< A newer snapshot holds the log so far.
  Restart = 4,     ///< The snapshot was replaced by one that does not follow from the log.
  MoveOut = 5,     ///< The sharing ends here.
  Leave = 6,       ///< A sidecar has stopped.
  Loss = 7,        ///< A sidecar remembers writes that the log lacks.
  AcceptLoss = 8,  ///< A user has chosen to go on without them.
  Rebuild = 9,     ///< A rebuild from the source has reached a RebuildStage.
  Doubt = 10,      ///< Requests may have been answered without writes that are now back.
};

enum class RebuildStage : uint8_t {
  Begin,   ///< Adds must carry whole hashes. It displaces any rebuild that is under way.
  Pause,   ///< Commands are passed over, and so proposed again, until the new contents are stored.
  Cancel,  ///< The old contents stay.
};

/// Starts an entry's bytes. What is put after this is its body. Only Commands and Mark entries need
/// a stamp that says who wrote them.
Writer begin_entry(EntryKind kind, Stamp stamp = {random_word(), 0});

class LogEntry {
 public:
  LogEntry(EntryId id, std::string bytes);

  const Position& position() const { return position_; }
  Millis time() const { return position_.id.time; }
  const Stamp& stamp() const { return position_.stamp; }
  EntryKind kind() const { return kind_; }
  Reader body() const;
  size_t size() const { return bytes_.size(); }

 private:
  Position position_;
  EntryKind kind_{};
  std::string bytes_;
};

}  // namespace bloomgauge::redis
