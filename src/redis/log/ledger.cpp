#include "redis/log/ledger.h"

#include <algorithm>

#include "base/hash.h"
#include "base/units.h"

namespace bloomgauge::redis {

uint64_t Provenance::sequence_of(uint64_t writer) const {
  const auto found = writers_.find(writer);
  return found != writers_.end() ? found->second.sequence : 0;
}

bool Provenance::accept(Stamp stamp, Millis time) {
  if (stamp.sequence != sequence_of(stamp.writer) + 1) return false;
  writers_[stamp.writer] = {stamp.sequence, time};
  return true;
}

void Provenance::add_unlogged(Millis time) { accept({random_word(), 1}, time); }

bool Provenance::covers(const Provenance& other) const {
  if (reset_at_ != other.reset_at_) return reset_at_ > other.reset_at_;
  return std::ranges::all_of(other.writers_, [this](const auto& writer) {
    return writer.second.time < pruned_before_ ||
           writer.second.sequence <= sequence_of(writer.first);
  });
}

void Provenance::absorb(const Provenance& other) {
  reset_at_ = std::max(reset_at_, other.reset_at_);
  pruned_before_ = std::max(pruned_before_, other.pruned_before_);
  for (const auto& [writer, last] : other.writers_) {
    if (last.sequence > sequence_of(writer)) writers_[writer] = last;
  }
}

void Provenance::prune(Millis now) {
  const Millis oldest = now - 7 * kDay;
  std::erase_if(writers_, [&](const auto& writer) {
    if (writer.second.time >= oldest) return false;
    pruned_before_ = std::max(pruned_before_, writer.second.time + 1);
    return true;
  });
}

void Provenance::write(Writer& out) const {
  out.put(reset_at_, pruned_before_, static_cast<uint32_t>(writers_.size()));
  for (const auto& [writer, last] : writers_) out.put(writer, last.sequence, last.time);
}

Provenance Provenance::read(Reader& in) {
  Provenance read;
  in.into(read.reset_at_, read.pruned_before_);
  for (auto left = in.get<uint32_t>(); left > 0; --left) {
    Last& last = read.writers_[in.get<uint64_t>()];
    in.into(last.sequence, last.time);
  }
  return read;
}

void Roll::call(Millis deadline) {
  for (const auto& member : seen_at_) awaited_.insert(member.first);
  deadline_ = deadline;
}

bool Roll::pass_time(Millis now) {
  if (awaited_.empty()) {
    std::erase_if(seen_at_,
                  [&](const auto& member) { return now - member.second > 3 * kHeartbeat; });
    return false;
  }
  if (now < deadline_) return false;
  for (const uint64_t absent : std::exchange(awaited_, {})) remove(absent);
  return true;
}

bool Roll::lacks_member_of(const Roll& other, Millis time) const {
  return std::ranges::any_of(other.seen_at_, [&](const auto& member) {
    return member.second > time && !lists(member.first);
  });
}

void Roll::absorb(const Roll& other, Millis time) {
  for (const auto& [member, seen_at] : other.seen_at_) {
    if (seen_at > time) note_alive(member, seen_at);
  }
}

void Roll::write(Writer& out) const {
  out.put(deadline_, static_cast<uint32_t>(seen_at_.size()));
  for (const auto& [member, time] : seen_at_) out.put(member, time);
  out.put(static_cast<uint32_t>(awaited_.size()));
  for (const uint64_t member : awaited_) out.put(member);
}

Roll Roll::read(Reader& in) {
  Roll read;
  in.into(read.deadline_);
  for (auto left = in.get<uint32_t>(); left > 0; --left) {
    const auto member = in.get<uint64_t>();
    read.seen_at_[member] = in.get<Millis>();
  }
  for (auto left = in.get<uint32_t>(); left > 0; --left) read.awaited_.insert(in.get<uint64_t>());
  return read;
}

Millis time_to_transfer(uint64_t bytes) {
  constexpr uint64_t kSlowBytesPerMilli = 20'000;
  return 5 * kSecond + static_cast<Millis>(bytes / kSlowBytesPerMilli);
}

Ledger::Effect Ledger::follow(const LogEntry& entry) {
  constexpr size_t kIdBytes = 16;
  time = std::max(time, entry.time());
  bytes_since_snapshot += kIdBytes + entry.size();
  Reader body = entry.body();
  switch (entry.kind()) {
    case EntryKind::Commands:
      if (!provenance.accept(entry.stamp(), time) || is_paused()) return Effect::None;
      written_at = time;
      return Effect::Apply;
    case EntryKind::Mark: {
      const auto marked_server = body.get<uint64_t>();
      if (std::exchange(server, marked_server) != marked_server) call_roll();
      roll.note_alive(entry.stamp().writer, time);
      if (body.get<uint64_t>() == branch) roll.note_answer(entry.stamp().writer);
      if (roll.pass_time(time)) doubted_at = time;
      return Effect::None;
    }
    case EntryKind::Checkpoint:
      snapshot.read(body);
      bytes_since_snapshot = 0;
      provenance.prune(time);
      return Effect::None;
    case EntryKind::Restart:
      if (body.get<uint64_t>() != branch) return Effect::Restart;
      follow_rebuild(rebuild, RebuildStage::Cancel);
      return Effect::None;
    case EntryKind::Rebuild: {
      const auto id = body.get<uint64_t>();
      follow_rebuild(id, body.get<RebuildStage>());
      return Effect::None;
    }
    case EntryKind::MoveOut:
      return Effect::MoveOut;
    case EntryKind::Leave:
      roll.remove(body.get<uint64_t>());
      return Effect::None;
    case EntryKind::Loss:
      note_missing(Provenance::read(body));
      return Effect::None;
    case EntryKind::AcceptLoss:
      if (is_lost()) {
        provenance.absorb(*missing);
        doubted_at = time;
      }
      missing.reset();
      return Effect::None;
    case EntryKind::Doubt:
      doubted_at = time;
      return Effect::None;
  }
  refuse_stored("a log entry that this release does not know; use a newer bloomgauge");
}

void Ledger::follow_rebuild(uint64_t id, RebuildStage stage) {
  constexpr Millis kLongestPause = 4 * kSecond;
  // A rebuild that has paused the log is about to finish, so it is not displaced.
  if (stage == RebuildStage::Begin && !is_paused()) rebuild = id;
  if (id != rebuild) return;
  if (stage == RebuildStage::Pause) paused_until = time + kLongestPause;
  if (stage == RebuildStage::Cancel) {
    rebuild = 0;
    paused_until = 0;
  }
}

/// A member may have to move a whole snapshot before it can answer.
void Ledger::call_roll() { roll.call(time + time_to_transfer(snapshot.bytes)); }

void Ledger::note_missing(const Provenance& writes) {
  Provenance all = writes;
  if (missing && is_lost()) all.absorb(*missing);
  missing = all;
}

bool Ledger::is_checkpoint_due() const {
  const uint64_t slack = time - snapshot.made_at < 10 * kSecond ? 32 * kMiB : 256 * kKiB;
  return bytes_since_snapshot > snapshot.bytes + slack;
}

void Ledger::write(Writer& out) const {
  provenance.write(out);
  roll.write(out);
  snapshot.write(out);
  out.put(branch, server, time, written_at, doubted_at, rebuild, paused_until, missing.has_value());
  if (missing) missing->write(out);
}

Ledger Ledger::read(Reader& in) {
  Ledger read;
  read.provenance = Provenance::read(in);
  read.roll = Roll::read(in);
  read.snapshot.read(in);
  in.into(read.branch, read.server, read.time, read.written_at, read.doubted_at, read.rebuild,
          read.paused_until);
  if (in.get<bool>()) read.missing = Provenance::read(in);
  return read;
}

}  // namespace bloomgauge::redis
