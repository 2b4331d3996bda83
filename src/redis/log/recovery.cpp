#include "redis/log/recovery.h"

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "redis/log/migration.h"
#include "redis/log/stored_snapshot.h"

namespace bloomgauge::redis {
namespace {

using State = Head::State;
using std::chrono::steady_clock;

/// A running sidecar gets this long to put writes back before they are called lost.
constexpr std::chrono::seconds kRestoreWait{2};

bool has_log(const Head& head) {
  return head.state == State::Open || head.state == State::MovedOut;
}

/// The head as it would be for a snapshot at the end of the log. Empty if the log is gone.
std::optional<Head> read_tip(const StoredLog& log, const Head& head) {
  if (!has_log(head) || !head.position) return std::nullopt;
  Head tip = head;
  bool is_current = true;
  const bool continues = log.read(*head.position, [&](const LogEntry& entry) {
    const Ledger::Effect effect = tip.ledger.follow(entry);
    is_current = effect != Ledger::Effect::Restart;
    if (effect == Ledger::Effect::MoveOut) tip.state = State::MovedOut;
    tip.position = entry.position();
    return is_current && effect != Ledger::Effect::MoveOut;
  });
  return continues && is_current ? std::optional(tip) : std::nullopt;
}

/// Whether the log let sidecars answer requests later than `time`, at `tip` or between that and the
/// next Restart.
bool was_served_after(Millis time, const StoredLog& log, const Head& tip) {
  Ledger ledger = tip.ledger;
  const auto is_served = [&] { return ledger.time > time && ledger.allows_service(); };
  log.read(tip.position.value_or(Position()), [&](const LogEntry& entry) {
    if (is_served() || entry.kind() == EntryKind::Restart) return false;
    ledger.follow(entry);
    return true;
  });
  return is_served();
}

/// Returns false if the store has changed meanwhile.
bool try_load(Copy& copy, const Head& head) {
  if (std::optional<Copy> fetched = copy.fetch(head)) {
    // The snapshot may be older than the copy, which must never go back: reads that were let
    // through may still be running on it, and the store may yet lose the rest of the log.
    const Provenance& held = copy.ledger.provenance;
    const auto has_all = [&] { return !copy.is_whole || fetched->ledger.provenance.covers(held); };
    if (!has_all()) fetched->catch_up(has_all);
    if (!has_all()) return false;
    copy.become(*fetched->holder, fetched->head());
    finish_migration(copy.log());
    return true;
  }
  if (has_changed(copy.log(), head)) return false;
  throw Error(Fault::Unavailable,
              "{} has lost part of the snapshot of {}; a running sidecar puts it back within a "
              "minute. If there is none, import a backup, or PUT it with ?reset=true",
              copy.log().client().source(), copy.log().name());
}

void announce_loss(const StoredLog& log, const Provenance& missing) {
  Writer entry = begin_entry(EntryKind::Loss);
  missing.write(entry);
  log.append(std::move(entry));
}

bool publish_fresh(Copy& copy, const std::shared_ptr<Holder>& contents, const Head& old) {
  Head next = fresh_head(copy, old, false);
  if (!copy.publish(contents, old, next)) return false;
  copy.become(*contents, next);
  return true;
}

/// Returns whether it has moved what release 0.1.0 stored into the log.
bool migrate(Copy& copy, const Head& head) {
  const auto released = read_released(copy, head);
  if (!released || !publish_fresh(copy, released, head)) return false;
  finish_migration(copy.log());
  log::info("migrated", {{"filter", copy.log().name()}});
  return true;
}

}  // namespace

void until_settled(const StoredLog& log, const std::function<bool(const Head&)>& attempt) {
  for (int attempts = 0; attempts < 10; ++attempts) {
    if (attempt(log.head())) return;
  }
  throw changed_meanwhile(log);
}

Error changed_meanwhile(const StoredLog& log) {
  return {Fault::Unavailable, "another sidecar changed {} in {} meanwhile; try again", log.name(),
          log.client().source()};
}

bool has_changed(const StoredLog& log, const Head& head) {
  return log.head().version != head.version;
}

Head fresh_head(const Copy& copy, const Head& old, bool is_reset) {
  const Millis after_all = std::max(
      {old.read_at, old.ledger.provenance.reset_at() + 1, copy.ledger.provenance.reset_at() + 1});
  Head next{State::Open, copy.holder->type()};
  next.ledger.provenance = Provenance(is_reset || old.state != State::Absent ? after_all : 0);
  next.ledger.provenance.add_unlogged(old.read_at);
  next.ledger.time = old.read_at;
  next.ledger.branch = random_word();
  return next;
}

void require_type(const Copy& copy, const Head& head) {
  if (head.state != State::Open || head.type == copy.holder->type()) return;
  throw Error(Fault::Conflict,
              "{} is the name of a {} in {}, and filters and caches share their names; choose "
              "another, or delete that one",
              copy.log().name(), name_of(head.type), copy.log().client().source());
}

std::shared_ptr<Holder> read_released(const Copy& copy, const Head& head) {
  if (head.state != State::Absent) return nullptr;
  try {
    return read_released(copy.log().client(), copy.log().name(), [&](const Settings& settings) {
      require_type(copy, {State::Open, settings.type});
      return copy.make(settings, head.read_at);
    });
  } catch (const Error&) {
    // Another sidecar may have moved it, and erased it under this one.
    if (has_changed(copy.log(), head)) return nullptr;
    throw;
  }
}

void finish_migration(const StoredLog& log) {
  try {
    erase_released(log.client(), log.name());
  } catch (const Error& error) {
    log::warning("released_keys_left", {{"filter", log.name()}, {"reason", error.what()}});
  }
}

bool join(Copy& copy, const Settings& settings) {
  bool is_new = false;
  until_settled(copy.log(), [&](const Head& head) {
    require_type(copy, head);
    if (head.state == State::Open)
      return try_load(copy, head) && copy.catch_up() == Ledger::Effect::None;
    if (migrate(copy, head)) return true;
    const auto empty = copy.make(settings, head.read_at);
    empty->create();
    is_new = publish_fresh(copy, empty, head);
    return is_new;
  });
  return is_new;
}

bool Recovery::run() {
  until_settled(copy_.log(), [this](const Head& head) { return attempt(head); });
  missed_since_.reset();
  is_loss_counted_ = false;
  return !is_deleted_;
}

bool Recovery::attempt(const Head& head) {
  const Provenance& held = copy_.ledger.provenance;
  const bool is_superseded = head.ledger.provenance.reset_at() > held.reset_at();
  is_deleted_ =
      is_superseded && (head.state == State::Deleted || head.type != copy_.holder->type());
  if (is_deleted_) return true;
  require_type(copy_, head);

  std::optional<Head> tip = read_tip(copy_.log(), head);
  if (!tip && has_changed(copy_.log(), head)) return false;
  if (!copy_.is_whole || is_superseded) return start_without_contents(head, tip);
  if (!tip || !tip->ledger.provenance.covers(held)) return restore(head, std::move(tip));

  const bool is_alike = held.covers(tip->ledger.provenance) && tip->state == State::Open &&
                        tip->ledger.doubted_at == copy_.ledger.doubted_at;
  if (!is_alike) return try_load(copy_, head);
  // The store has lost the record that a sidecar joined, and so perhaps writes that only it holds.
  if (tip->ledger.roll.lacks_member_of(copy_.ledger.roll, tip->ledger.time))
    return restore(head, std::move(tip));
  copy_.stand_at(*tip);
  return true;
}

bool Recovery::start_without_contents(const Head& head, const std::optional<Head>& tip) {
  const Provenance remembered = copy_.ledger.provenance;
  const StoredLog& log = copy_.log();
  if (!tip) {
    if (remembered.is_empty() && migrate(copy_, head)) return true;
    if (has_changed(log, head)) return false;
    report_loss();
    // The store may have gone back to before the upgrade.
    if (!remembered.is_empty() && migrate(copy_, head)) {
      announce_loss(log, remembered);
      return true;
    }
    throw Error(
        Fault::Unavailable,
        "{} has lost {}, and no running sidecar holds it; restore the store's data, import a "
        "backup, or PUT its settings with ?reset=true",
        log.client().source(), log.name());
  }
  const Ledger& stored = tip->ledger;
  const bool is_known = stored.missing && stored.missing->covers(remembered);
  if (!stored.provenance.covers(remembered) && !is_known) {
    is_loss_counted_ = true;  // Each reader of the entry counts it.
    report_loss();
    announce_loss(log, remembered);
  }
  return try_load(copy_, head);
}

/// Throws while a running sidecar may yet put the writes back.
void Recovery::report_loss() {
  const StoredLog& log = copy_.log();
  if (!missed_since_) missed_since_ = steady_clock::now();
  if (steady_clock::now() < *missed_since_ + kRestoreWait) {
    throw Error(Fault::Unavailable,
                "{} has lost writes to {}, which a running sidecar may yet put back; try again",
                log.client().source(), log.name());
  }
  if (!std::exchange(is_loss_counted_, true)) rollbacks_.note(Rollback::Lost, log.name());
}

bool Recovery::restore(const Head& head, std::optional<Head> tip) {
  Ledger& own = copy_.ledger;
  const Ledger stored = tip ? tip->ledger : head.ledger;
  const bool has_same_origin = stored.provenance.reset_at() == own.provenance.reset_at();
  // Whether the store took other writes after it went back, which were answered without these.
  const bool went_on =
      has_log(head) && (has_same_origin ? !own.provenance.covers(stored.provenance)
                                        : stored.written_at > own.provenance.reset_at());
  const bool is_cache = copy_.holder->type() == Type::Cache;
  const bool is_in_doubt = went_on || stored.doubted_at > own.doubted_at;
  if (is_cache && is_in_doubt) copy_.clear();
  if (went_on) {
    if (has_same_origin && is_cache) own.provenance.absorb(stored.provenance);
    if (has_same_origin && !is_cache) take_in(head, tip);
    own.provenance.add_unlogged(head.read_at);
    own.doubted_at = head.read_at;
  }

  Head next = copy_.head();
  next.position = tip ? tip->position : std::nullopt;
  Ledger& ledger = next.ledger;
  ledger.roll.absorb(stored.roll, own.time);
  ledger.doubted_at = std::max(ledger.doubted_at, stored.doubted_at);
  ledger.time = std::max(ledger.time, head.read_at);
  if (stored.is_lost()) ledger.note_missing(*stored.missing);
  ledger.call_roll();
  const SnapshotId forgotten = own.snapshot;
  if (!copy_.publish(copy_.holder, head, next)) return false;
  // Sidecars that had not heard of this one did not wait for it. They could go on until the commit,
  // so only now can the log tell whether they did.
  if (tip && !is_in_doubt && was_served_after(own.time, copy_.log(), *tip))
    copy_.log().append(begin_entry(EntryKind::Doubt));
  copy_.stand_at(next);
  rollbacks_.note(Rollback::Restored, copy_.log().name());
  expire(copy_.log(), forgotten, 0);  // In a cluster, other masters may still have its pieces.
  return true;
}

/// Merges the store's keys into the copy, and moves `tip` to where they stand.
void Recovery::take_in(const Head& head, std::optional<Head>& tip) {
  Ledger& own = copy_.ledger;
  std::optional<Copy> stored = copy_.fetch(head);
  if (!stored) return own.note_missing((tip ? *tip : head).ledger.provenance);
  if (tip) {
    stored->catch_up();
    tip = stored->head();
  }
  try {
    copy_.holder->merge_with(*stored->holder, [] { return nullptr; });
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    // No other sidecar could merge the two either, so this marks a loss that none can make good.
    log::warning("store_not_merged", {{"filter", copy_.log().name()}, {"reason", error.what()}});
    Provenance unmerged = own.provenance;
    unmerged.add_unlogged(head.read_at);
    own.note_missing(unmerged);
  }
  own.provenance.absorb(stored->ledger.provenance);
}

}  // namespace bloomgauge::redis
