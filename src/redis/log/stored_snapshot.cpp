#include "redis/log/stored_snapshot.h"

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "base/units.h"

namespace bloomgauge::redis {
namespace {

/// With the store's own header, a piece then fills an allocation of 1 MiB.
constexpr size_t kPieceBytes = kMiB - 64;
constexpr size_t kPiecesAtOnce = 4;

std::string piece_key(const StoredLog& log, const SnapshotId& snapshot, size_t index) {
  return fmt::format("bloomgauge:{}/snapshot/{:016x}/{}", log.name(), snapshot.id, index);
}

size_t count_pieces(const SnapshotId& snapshot) {
  return (snapshot.bytes + kPieceBytes - 1) / kPieceBytes;
}

/// Runs `verb KEY arguments` for each piece, and returns whether each replied 1.
bool holds_for_each_piece(const StoredLog& log, const SnapshotId& snapshot, const std::string& verb,
                          const Words& arguments = {}) {
  std::vector<Command> commands;
  for (size_t index = 0; index < count_pieces(snapshot); ++index) {
    Command& command =
        commands.emplace_back(Command::writing({verb, piece_key(log, snapshot, index)}));
    command.words.insert(command.words.end(), arguments.begin(), arguments.end());
    command.repeatable = true;
  }
  return commands.empty() ||
         std::ranges::all_of(log.client().run(commands),
                             [](const Reply& reply) { return reply.integer == 1; });
}

}  // namespace

SnapshotUpload::SnapshotUpload(const StoredLog& log) : log_(log), snapshot_{.id = random_word()} {}

SnapshotUpload::~SnapshotUpload() {
  try {
    if (!is_kept_) expire(log_, snapshot_, 0);
  } catch (const std::exception& error) {
    log::warning("snapshot_left_to_expire", {{"filter", log_.name()}, {"reason", error.what()}});
  }
}

void SnapshotUpload::add(std::string_view bytes) {
  unsent_ += bytes;
  if (unsent_.size() >= kPiecesAtOnce * kPieceBytes) send(kPieceBytes);
}

void SnapshotUpload::add_bulk(Exporter& exporter) {
  for (bool is_last = false; !is_last;) {
    const Exporter::Piece piece = exporter.step();
    add(piece.bytes);
    is_last = piece.is_last;
  }
}

void SnapshotUpload::send(size_t least_bytes) {
  // Until the commit, each piece expires by itself in case this process dies.
  const std::string lifetime = std::to_string(kHour);
  std::vector<Command> commands;
  size_t sent = 0;
  while (unsent_.size() - sent >= least_bytes) {
    Command& command = commands.emplace_back(Command::writing(
        {"SET", piece_key(log_, snapshot_, count_pieces(snapshot_)), "", "PX", lifetime}));
    command.repeatable = true;
    command.words[2] = unsent_.substr(sent, kPieceBytes);
    sent += command.words[2].size();
    snapshot_.bytes += command.words[2].size();
  }
  unsent_.erase(0, sent);
  if (!commands.empty()) log_.client().run(commands);
}

bool SnapshotUpload::commit(const Head& old, Head& next, EntryKind kind) {
  send(1);
  holds_for_each_piece(log_, snapshot_, "PERSIST");
  if (!has_every_piece(log_, snapshot_)) {
    throw Error(Fault::NoRoom,
                "{} dropped part of a snapshot of {}; raise its maxmemory, and set its "
                "maxmemory-policy to noeviction",
                log_.client().source(), log_.name());
  }
  next.ledger.time = std::max(next.ledger.time, old.read_at);
  snapshot_.made_at = next.ledger.time;
  next.ledger.snapshot = snapshot_;
  next.ledger.bytes_since_snapshot = 0;
  Writer entry = begin_entry(kind, {random_word(), 0});
  if (kind == EntryKind::Checkpoint) {
    snapshot_.write(entry);
  } else {
    entry.put(next.ledger.branch);
  }
  is_kept_ = true;  // If the commit throws, it may have been made.
  is_kept_ = log_.commit(old, next, entry.bytes());
  if (is_kept_) expire(log_, old.ledger.snapshot, 0);
  return is_kept_;
}

std::shared_ptr<Holder> download(const StoredLog& log, const SnapshotId& snapshot,
                                 const Loader::Make& make, Budget& buffers) {
  Loader loader(Loader::Source::Upload, make, buffers);
  for (size_t index = 0; index < count_pieces(snapshot);) {
    std::vector<Command> commands;
    for (; index < count_pieces(snapshot) && commands.size() < kPiecesAtOnce; ++index)
      commands.push_back(Command::reading({"GET", piece_key(log, snapshot, index)}));
    for (const Reply& piece : log.client().run(commands)) {
      if (piece.is_nil()) return nullptr;
      loader.feed(piece.text);
    }
  }
  return loader.finish();
}

bool has_every_piece(const StoredLog& log, const SnapshotId& snapshot) {
  return holds_for_each_piece(log, snapshot, "EXISTS");
}

void expire(const StoredLog& log, const SnapshotId& snapshot, Millis delay) {
  holds_for_each_piece(log, snapshot, "PEXPIRE", {std::to_string(delay)});
}

}  // namespace bloomgauge::redis
