#include "redis/log/replica.h"

#include "base/log.h"
#include "redis/log/checkpoint.h"
#include "redis/log/migration.h"
#include "redis/log/store.h"
#include "redis/log/stored_snapshot.h"

namespace bloomgauge::redis {
namespace {

using State = Head::State;
using std::chrono::milliseconds;
using std::chrono::steady_clock;

/// A sidecar that was stopped during a move out has this long to take its local copy.
constexpr Millis kKeptAfterMoveOut = 7 * kDay;
constexpr std::chrono::hours kDoubtShownFor{1};

/// Thrown through a Holder, so that it keeps its contents, when the head changed before a commit.
struct HeadChanged : std::exception {};

bool rejects_when_full(const Holder& holder) {
  return holder.settings().when_full == WhenFull::Reject;
}

}  // namespace

Replica::Replica(Store& store, Catalog& catalog, const std::shared_ptr<Holder>& holder,
                 const Bookmark* bookmark)
    : Replica(store, catalog, holder, bookmark, LastProgress::of(bookmark)) {}

Replica::Replica(Store& store, Catalog& catalog, const std::shared_ptr<Holder>& holder,
                 const Bookmark* bookmark, const LastProgress& last)
    : store_(store),
      member_(last.is_final ? last.member : random_word()),
      log_(store.client(), holder->name()),
      copy_(holder, catalog, log_, store.buffers()),
      recovery_(copy_, store.rollbacks()),
      rounds_(*this, copy_, Membership(member_, last.is_final ? 0 : last.member), store.workers(),
              store.rollbacks()),
      bookmarks_(catalog, *holder, bookmark) {
  copy_.ledger.provenance = last.provenance;
}

void Replica::start() {
  if (has_started_.exchange(true)) return;
  copy_.holder->start_sharing(shared_from_this());
  store_.enlist(shared_from_this());
}

void Replica::tick(milliseconds idle) {
  rounds_.tick(idle);
  const auto now = steady_clock::now();
  const Rounds::View view = rounds_.view();
  if (now >= saving_.next) {
    saving_.next = now + std::chrono::seconds(1);
    run(saving_, "bookmark", [this] { save_bookmark(); });
  }
  if (std::exchange(tended_snapshot_, view.snapshot.id) != view.snapshot.id)
    tending_.next = now + milliseconds(kTrimDelay);
  if (view.server && (now >= tending_.next || view.is_checkpoint_due)) {
    tending_.next = now + std::chrono::seconds(10);
    run(tending_, "snapshot", [this] { tend_snapshot(rounds_, copy_); });
  }
}

void Replica::run(Chore& chore, const std::string& name, std::function<void()> work) {
  if (chore.is_running.exchange(true)) return;
  const auto job = [this, pinned = pin(), &chore, name, work = std::move(work)] {
    try {
      work();
      chore.failure.clear();
    } catch (const std::exception& error) {
      if (std::exchange(chore.failure, error.what()) != error.what())
        log::warning(name + "_failed", {{"filter", log_.name()}, {"reason", error.what()}});
    }
    chore.is_running = false;
  };
  store_.workers().submit(job, name);
}

void Replica::save_bookmark(bool is_final) {
  bookmarks_.save({rounds_.view().provenance, member_, is_final});
}

void Replica::stop(const std::function<void()>& left) {
  const std::optional<uint64_t> server = rounds_.view().server;
  if (server) {
    log_.client().send(
        {log_.appending(Membership::leave_entry(member_))},
        [left](const Outcome& /*either way*/) { left(); }, server);
  } else {
    left();
  }
  save_bookmark(true);
}

void Replica::describe(Status& status) const {
  const Rounds::View view = rounds_.view();
  status.settings.shared = true;
  status.source = log_.client().source();
  if (!view.why_unavailable.empty()) status.unavailable = view.why_unavailable;
  status.has_lost_writes = view.has_lost_writes;
  status.store_warning = store_.warning();
  if (view.doubted_at && steady_clock::now() < *view.doubted_at + kDoubtShownFor) {
    status.store_warning = fmt::format(
        "{} may have gone back in time while a sidecar was away, so {}; see the runbook",
        status.source,
        status.settings.type == Type::Cache ? "the cache was emptied"
                                            : "a few keys may have read as new twice");
  }
}

void Replica::recover() {
  if (awaited_) {
    redis::join(copy_, *awaited_);
    awaited_.reset();
  } else {
    // The bookmark of a clean stop claims to list every write, so replace it before making more.
    if (!copy_.is_whole) bookmarks_.save({copy_.ledger.provenance, member_});
    if (!recovery_.run()) end([this] { copy_.catalog().forget(*copy_.holder); });
  }
}

void Replica::become_local() {
  end([this] { copy_.catalog().keep_locally(copy_.holder); });
}

void Replica::end(const std::function<void()>& last) {
  const auto pinned = pin();
  bookmarks_.end(last);
  has_ended_ = true;
  rounds_.end();
}

/// Takes the turn for work that moves the copy to another place in the log, and saves the bookmark.
void Replica::change(const std::function<void()>& work) {
  rounds_.with_turn([&] {
    if (has_ended_) throw Error(Fault::Conflict, "{} is no longer shared; try again", log_.name());
    work();
    awaited_.reset();
    rounds_.resume();
  });
  save_bookmark();
}

bool Replica::join(const Settings& settings, IfPresent if_present) {
  bool is_new = false;
  try {
    change([&] {
      if (if_present == IfPresent::Reset) {
        is_new = replace([&](const Head& head) {
          auto empty = copy_.make(settings, head.read_at);
          empty->create();
          return empty;
        });
        return;
      }
      is_new = redis::join(copy_, settings);
      Settings current = copy_.holder->settings();
      current.shared = true;
      if (if_present == IfPresent::MustMatch) require_same(log_.name(), current, settings);
    });
  } catch (const Error& error) {
    if (if_present != IfPresent::Await || error.fault() != Fault::Unavailable) throw;
    rounds_.with_turn([&] { awaited_ = settings; });
  }
  start();
  return is_new;
}

/// Puts other contents in place of what any sidecar has. Returns whether the name was unused.
bool Replica::replace(const std::function<std::shared_ptr<Holder>(const Head&)>& make_contents) {
  bool was_unused = false;
  until_settled(log_, [&](const Head& head) {
    require_type(copy_, head);
    const std::shared_ptr<Holder> contents = make_contents(head);
    Head next = fresh_head(copy_, head, true);
    if (!copy_.publish(contents, head, next)) return false;
    copy_.become(*contents, next);
    if (head.state == State::Absent) finish_migration(log_);
    was_unused = head.state != State::Open;
    return true;
  });
  return was_unused;
}

void Replica::import(const std::shared_ptr<Holder>& loaded) {
  change([&] { replace([&](const Head& /*head*/) { return loaded; }); });
}

void Replica::merge(const std::shared_ptr<Holder>& loaded) {
  if (!rejects_when_full(*copy_.holder)) return merge_now(loaded, 0);
  const uint64_t id = begin_rebuild();  // A rebuild's pause serves for a merge too.
  try {
    pause(id);
    merge_now(loaded, id);
  } catch (const std::exception&) {
    cancel_rebuild(id);
    throw;
  }
}

/// `pause_id` is zero if the log is not paused for it.
void Replica::merge_now(const std::shared_ptr<Holder>& loaded, uint64_t pause_id) {
  change([&] {
    if (!rounds_.has_place()) throw Error(Fault::Unavailable, "{}", rounds_.view().why_unavailable);
    if (pause_id != 0 && copy_.ledger.rebuild != pause_id) throw changed_meanwhile(log_);
    loaded->follow_log(copy_.ledger.time, UINT64_MAX);
    Head next;
    copy_.holder->merge_with(*loaded, [&] {
      SnapshotUpload upload(log_, loaded, copy_.buffers());
      upload.finish();
      next = restart_from(upload, pause_id != 0, changed_meanwhile(log_));
      return nullptr;
    });
    copy_.stand_at(next);
  });
}

/// Commits new contents that stand where the copy does, and returns their head. Every sidecar
/// replays the log from there, so the new contents also get the writes that the old ones have
/// answered since. A full filter could refuse one that was acknowledged, so with `must_be_paused`
/// the commit fails if any has come after the end of the pause.
Head Replica::restart_from(SnapshotUpload& upload, bool must_be_paused, const Error& displaced) {
  Head next = copy_.head();
  next.ledger.provenance.add_unlogged(next.ledger.time);
  next.ledger.branch = random_word();
  if (must_be_paused) next.no_writes_from = next.ledger.paused_until;
  until_settled(log_, [&](const Head& head) {
    if (head.state != State::Open || head.ledger.branch != copy_.ledger.branch)
      throw Error(displaced);
    if (upload.commit(head, next, EntryKind::Restart)) return true;
    if (!must_be_paused || has_changed(log_, head)) return false;
    throw Error(Fault::Conflict,
                "storing the new contents of {} outlasted the pause in its writes, and with "
                "when_full reject a write since then could be lost, so nothing was changed; try "
                "again, if need be while nothing writes to it",
                log_.name());
  });
  return next;
}

void Replica::announce(uint64_t rebuild, RebuildStage stage) const {
  Writer entry = begin_entry(EntryKind::Rebuild);
  entry.put(rebuild, stage);
  log_.append(std::move(entry));
}

void Replica::pause(uint64_t rebuild) const {
  announce(rebuild, RebuildStage::Pause);
  copy_.holder->catch_up();
}

uint64_t Replica::begin_rebuild() {
  const uint64_t id = random_word() | 1;
  announce(id, RebuildStage::Begin);
  return id;
}

/// The old contents and the new might answer a command differently, so none is applied between the
/// place where the new ones stand and their Restart. That pause begins once the bulk is stored.
void Replica::finish_rebuild(uint64_t id, const std::shared_ptr<Holder>& successor,
                             Takeover& takeover) {
  SnapshotUpload upload(log_, successor, copy_.buffers());
  takeover.approach();
  pause(id);
  change([&] {
    const Error displaced(
        Fault::Conflict,
        "another sidecar rebuilt, replaced or deleted {} meanwhile, or began to rebuild "
        "it, so this rebuild changed nothing; try again",
        log_.name());
    if (!rounds_.has_place() || copy_.ledger.rebuild != id) throw Error(displaced);
    const bool must_be_paused = rejects_when_full(*copy_.holder) || rejects_when_full(*successor);
    Head next;
    takeover.take_over([&] {
      upload.finish();
      next = restart_from(upload, must_be_paused, displaced);
      return nullptr;
    });
    copy_.stand_at(next);
  });
}

void Replica::move_in() {
  change([this] {
    until_settled(log_, [this](const Head& head) {
      require_type(copy_, head);
      if (head.state == State::Open) return merge_local(head);
      if (!read_released(copy_, head)) return publish_local(head);
      Copy released(copy_.make(copy_.holder->settings(), head.read_at), copy_.catalog(), log_,
                    copy_.buffers());
      redis::join(released, copy_.holder->settings());
      return false;
    });
  });
  log::info("moved_in", {{"filter", log_.name()}});
}

/// Makes the local contents the first snapshot. Writes wait only for its last piece.
bool Replica::publish_local(const Head& head) {
  SnapshotUpload upload(log_, copy_.holder, copy_.buffers());
  Head next = fresh_head(copy_, head, false);
  upload.finish([&] {
    if (!upload.commit(head, next, EntryKind::Restart)) return;
    copy_.stand_at(next);
    start();
  });
  return has_started_;
}

/// Adds the local keys to the shared filter that already has the name.
bool Replica::merge_local(const Head& head) {
  if (copy_.holder->type() == Type::Cache) {
    throw Error(Fault::Conflict,
                "{} already has a shared cache named {}, whose values may be newer; delete this "
                "one, and PUT it with \"shared\": true to join that",
                log_.client().source(), log_.name());
  }
  std::optional<Copy> shared = copy_.fetch(head);
  if (!shared || shared->catch_up() != Ledger::Effect::None) return false;
  require_same(log_.name(), shared->holder->settings(), copy_.holder->settings());
  Head next = shared->head();
  next.ledger.provenance.add_unlogged(next.ledger.time);
  try {
    copy_.holder->merge_with(*shared->holder, [&] {
      if (!copy_.publish(shared->holder, head, next)) throw HeadChanged();
      copy_.stand_at(next);
      start();
      return nullptr;
    });
  } catch (const HeadChanged&) {
    return false;
  }
  return true;
}

void Replica::move_out() {
  until_settled(log_, [this](const Head& head) {
    if (head.state == State::MovedOut) return true;
    if (head.state != State::Open) throw changed_meanwhile(log_);
    Head next = head;
    next.state = State::MovedOut;
    if (!log_.commit(head, next, begin_entry(EntryKind::MoveOut).bytes())) return false;
    log_.expire(next, kKeptAfterMoveOut);
    expire(log_, next.ledger.snapshot, kKeptAfterMoveOut);
    return true;
  });
}

void Replica::accept_loss() {
  rounds_.with_turn([this] {
    if (!rounds_.has_place() || !copy_.ledger.is_lost()) return;
    log_.append(begin_entry(EntryKind::AcceptLoss));
    log::warning("loss_accepted", {{"filter", log_.name()}});
  });
}

void Replica::erase() {
  change([this] {
    until_settled(log_, [this](const Head& head) {
      if (head.state == State::Open && head.type != copy_.holder->type()) return true;
      // A head that says Deleted stays, so that other sidecars can tell a delete from a loss.
      Head next = fresh_head(copy_, head, true);
      next.state = State::Deleted;
      Writer entry = begin_entry(EntryKind::Restart);
      entry.put(next.ledger.branch);
      if (!log_.commit(head, next, entry.bytes())) return false;
      log_.expire(next, 0);
      expire(log_, head.ledger.snapshot, 0);
      if (head.state == State::Absent) erase_released(log_.client(), log_.name());
      return true;
    });
    end([this] { copy_.catalog().forget(*copy_.holder); });
  });
}

}  // namespace bloomgauge::redis
