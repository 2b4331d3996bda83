#include "redis/log/ledger.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "redis/log/membership.h"
#include "support.h"

namespace bloomgauge::redis {
namespace {

using Effect = Ledger::Effect;

constexpr Millis kStart = 1'800'000'000'000;
constexpr uint64_t kServer = 71;
constexpr uint64_t kOtherServer = 72;

template <class T>
std::string bytes_of(const T& value) {
  Writer out;
  value.write(out);
  return out.take();
}

template <class T>
T reloaded(const T& value) {
  const std::string bytes = bytes_of(value);
  Reader in(bytes);
  T read = T::read(in);
  EXPECT_TRUE(in.done());
  return read;
}

template <class... Body>
LogEntry entry_at(Millis time, EntryKind kind, Stamp stamp, Body... body) {
  Writer out = begin_entry(kind, stamp);
  out.put(body...);
  return {{time, 0}, out.take()};
}

template <class Body>
LogEntry entry_holding(Millis time, EntryKind kind, const Body& body) {
  Writer out = begin_entry(kind, {});
  body.write(out);
  return {{time, 0}, out.take()};
}

void mark(Ledger& ledger, uint64_t member, uint64_t server, Millis time) {
  ledger.follow({{time, 0}, Membership(member).mark(ledger, server)});
}

/// A provenance, beside the exact set of the writes that it stands for.
struct Writes {
  explicit Writes(std::mt19937_64& random) {
    for (uint64_t left = random() % 12; left > 0; --left) {
      const Stamp stamp{random() % 3, random() % 4};
      const bool is_next = stamp.sequence == 1 || all.contains({stamp.writer, stamp.sequence - 1});
      const bool is_new = is_next && all.insert({stamp.writer, stamp.sequence}).second;
      EXPECT_EQ(provenance.accept(stamp, kStart), is_new);
    }
  }

  Provenance provenance;
  std::set<std::pair<uint64_t, uint64_t>> all;
};

TEST(Provenance, CoversAndAbsorbsAsSetsOfWritesDo) {
  for (uint64_t seed = 0; seed < 200 * model_runs(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Writes ours(random);
    const Writes theirs(random);
    const Writes third(random);
    ASSERT_EQ(ours.provenance.is_empty(), ours.all.empty());
    ASSERT_EQ(reloaded(ours.provenance).covers(theirs.provenance),
              std::ranges::includes(ours.all, theirs.all));
    ours.provenance.absorb(theirs.provenance);
    ours.all.insert(theirs.all.begin(), theirs.all.end());
    ASSERT_TRUE(ours.provenance.covers(theirs.provenance));
    ASSERT_EQ(ours.provenance.covers(third.provenance), std::ranges::includes(ours.all, third.all));
  }
}

TEST(Provenance, AResetCoversAllBeforeItAndNothingOlderCoversAReset) {
  Provenance old;
  old.accept({1, 1}, kStart);
  const Provenance reset(kStart);
  EXPECT_TRUE(reset.covers(old));
  EXPECT_FALSE(old.covers(reset));
  EXPECT_FALSE(reset.covers(Provenance(kStart + 1)));
}

TEST(Provenance, TwoMergesAreNeverTakenForEachOther) {
  Provenance ours;
  Provenance theirs;
  ours.add_unlogged(kStart);
  theirs.add_unlogged(kStart);
  EXPECT_FALSE(ours.covers(theirs));
  EXPECT_FALSE(theirs.covers(ours));
}

TEST(Provenance, PruningBoundsItAndStillTellsWhichCopyIsAhead) {
  Provenance log;
  std::vector<Provenance> bookmarks;
  for (uint64_t day = 0; day < 100; ++day) {
    const Millis now = kStart + static_cast<Millis>(day) * kDay;
    bookmarks.push_back(log);
    log.accept({day, 1}, now);
    log.prune(now);
  }
  EXPECT_EQ(bytes_of(log).size(), bytes_of(bookmarks[10]).size());
  for (const Provenance& bookmark : bookmarks) {
    EXPECT_TRUE(reloaded(log).covers(bookmark));
    EXPECT_FALSE(bookmark.covers(log));
  }
}

TEST(Roll, ACallEndsInDoubtExactlyIfAMemberDoesNotAnswer) {
  for (uint64_t seed = 0; seed < 50 * model_runs(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Roll roll;
    std::set<uint64_t> present;
    std::set<uint64_t> absent;
    for (uint64_t member = random() % 5; member > 0; --member) {
      roll.note_alive(member, kStart);
      (random() % 3 == 0 ? absent : present).insert(member);
    }
    roll.call(kStart + kSecond);
    for (const uint64_t member : present) roll.note_answer(member);
    roll = reloaded(roll);
    ASSERT_FALSE(roll.pass_time(kStart + kSecond - 1));
    ASSERT_EQ(roll.is_being_called(), !absent.empty());
    ASSERT_EQ(roll.pass_time(kStart + kSecond), !absent.empty());
    ASSERT_FALSE(roll.is_being_called());

    roll.call(kStart + kMinute);
    for (const uint64_t member : present) ASSERT_TRUE(roll.awaits(member));
    for (const uint64_t member : absent) ASSERT_FALSE(roll.awaits(member));
  }
}

TEST(Roll, AMemberIsForgottenAfterThreeSilentHeartbeats) {
  Roll roll;
  roll.note_alive(1, kStart);
  roll.note_alive(2, kStart + 1);
  EXPECT_FALSE(roll.pass_time(kStart + 3 * Roll::kHeartbeat + 1));
  roll.call(kStart + kHour);
  EXPECT_FALSE(roll.awaits(1));
  EXPECT_TRUE(roll.awaits(2));
}

TEST(Roll, AbsorbsOnlyTheMembersSeenSince) {
  Roll stored;
  stored.note_alive(1, kStart);
  stored.note_alive(2, kStart + 1);
  Roll roll;
  roll.absorb(stored, kStart);
  roll.call(kStart + kHour);
  EXPECT_FALSE(roll.awaits(1));
  EXPECT_TRUE(roll.awaits(2));
}

/// Any entry that a ledger can go on from. Commands are often repeats, or come too early.
LogEntry random_entry(std::mt19937_64& random, const Ledger& ledger) {
  const Millis time = ledger.time + static_cast<Millis>(random() % 3000) - 500;
  const uint64_t who = random() % 4;
  switch (random() % 16) {
    case 0:
      return entry_holding(time, EntryKind::Checkpoint, SnapshotId{random(), 1000, time});
    case 1:
      return entry_at(time, EntryKind::Leave, {}, who);
    case 2: {
      Provenance remembered = ledger.provenance;
      remembered.accept({100 + who, 1}, time);
      return entry_holding(time, EntryKind::Loss, remembered);
    }
    case 3:
      return entry_at(time, EntryKind::AcceptLoss, {});
    case 4:
      return entry_at(time, EntryKind::Mark, {who, 0}, random(), ledger.branch);
    case 5:
    case 6:
    case 7:
      return entry_at(time, EntryKind::Mark, {who, 0}, ledger.server, ledger.branch);
    default:
      return entry_at(time, EntryKind::Commands,
                      {who, ledger.provenance.sequence_of(who) + random() % 3});
  }
}

TEST(Ledger, AReaderThatStartsFromAnySnapshotAgreesAndEachWriteIsAppliedOnce) {
  for (uint64_t seed = 0; seed < 5 * model_runs(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Ledger first{.time = kStart};
    Ledger joined = first;
    std::map<uint64_t, uint64_t> applied;
    for (int step = 0; step < 300; ++step) {
      if (random() % 10 == 0) joined = reloaded(first);
      const Ledger before = first;
      const LogEntry entry = random_entry(random, first);
      const Effect effect = first.follow(entry);
      ASSERT_EQ(joined.follow(entry), effect);
      ASSERT_EQ(bytes_of(joined), bytes_of(first));
      ASSERT_GE(first.time, before.time);
      ASSERT_TRUE(first.provenance.covers(before.provenance));

      const auto [writer, sequence] = entry.stamp();
      const bool is_next = entry.kind() == EntryKind::Commands && sequence == applied[writer] + 1;
      ASSERT_EQ(effect, is_next ? Effect::Apply : Effect::None);
      if (is_next) ++applied[writer];
    }
  }
}

/// Three sidecars have marked the log on one server.
Ledger with_three_members() {
  Ledger ledger{.branch = 5};
  for (uint64_t member = 1; member <= 3; ++member) mark(ledger, member, kServer, kStart);
  EXPECT_FALSE(ledger.roll.is_being_called());
  return ledger;
}

TEST(Ledger, ANewServerCallsTheRollOfThoseWhoHaveNotLeft) {
  Ledger ledger = with_three_members();
  ledger.follow({{kStart, 1}, Membership::leave_entry(3)});
  mark(ledger, 1, kOtherServer, kStart + kSecond);
  EXPECT_TRUE(ledger.roll.is_being_called());
  mark(ledger, 2, kOtherServer, kStart + kSecond);
  EXPECT_FALSE(ledger.roll.is_being_called());
  EXPECT_EQ(ledger.doubted_at, 0);
}

TEST(Ledger, AMarkMadeBeforeARestartIsNoAnswerAndTheCallEndsInDoubt) {
  Ledger ledger = with_three_members();
  mark(ledger, 1, kOtherServer, kStart);
  mark(ledger, 2, kOtherServer, kStart);
  ledger.follow(entry_at(kStart, EntryKind::Mark, {3, 0}, kOtherServer, ledger.branch + 1));
  const Millis deadline = kStart + time_to_transfer(0);
  mark(ledger, 1, kOtherServer, deadline - 1);
  EXPECT_TRUE(ledger.roll.awaits(3));
  mark(ledger, 1, kOtherServer, deadline);
  EXPECT_FALSE(ledger.roll.is_being_called());
  EXPECT_EQ(ledger.doubted_at, deadline);
}

TEST(Ledger, OnlyARestartOnAnotherBranchOrAMoveOutStopsAReader) {
  Ledger ledger = with_three_members();
  EXPECT_EQ(ledger.follow(entry_at(kStart, EntryKind::Restart, {}, ledger.branch)), Effect::None);
  EXPECT_EQ(ledger.follow(entry_at(kStart, EntryKind::Restart, {}, ledger.branch + 1)),
            Effect::Restart);
  EXPECT_EQ(ledger.follow(entry_at(kStart, EntryKind::MoveOut, {})), Effect::MoveOut);
  const LogEntry unknown = entry_at(kStart, static_cast<EntryKind>(200), {});
  EXPECT_TRUE(mentions(refusal(Fault::Invalid, [&] { ledger.follow(unknown); }), "newer"));
}

TEST(Ledger, ALossLastsUntilEveryMissingWriteIsBackOrAUserAcceptsIt) {
  Ledger ledger = with_three_members();
  Provenance ones;
  ones.accept({1, 1}, kStart);
  Provenance twos;
  twos.accept({2, 1}, kStart);
  ledger.follow(entry_holding(kStart, EntryKind::Loss, ones));
  ledger.follow(entry_holding(kStart, EntryKind::Loss, twos));
  ledger.provenance.absorb(twos);
  EXPECT_TRUE(ledger.is_lost());

  Ledger restored = ledger;
  restored.provenance.absorb(ones);
  EXPECT_FALSE(restored.is_lost());
  restored.follow(entry_at(kStart, EntryKind::AcceptLoss, {}));
  EXPECT_EQ(restored.doubted_at, 0);

  ledger.follow(entry_at(kStart, EntryKind::AcceptLoss, {}));
  EXPECT_EQ(ledger.doubted_at, kStart);
  ledger.follow(entry_holding(kStart, EntryKind::Loss, ones));
  EXPECT_FALSE(ledger.is_lost());
}

TEST(Ledger, ACheckpointIsDueOnceTheLogOutgrowsTheSnapshot) {
  Ledger ledger;
  ledger.follow(entry_holding(kStart, EntryKind::Checkpoint, SnapshotId{1, kMiB, kStart}));
  const Millis later = kStart + kMinute;
  const auto write_a_mebibyte = [&](uint64_t sequence) {
    Writer entry = begin_entry(EntryKind::Commands, {1, sequence});
    entry.extend(kMiB);
    ledger.follow({{later, sequence}, entry.take()});
  };
  write_a_mebibyte(1);
  EXPECT_FALSE(ledger.is_checkpoint_due());
  write_a_mebibyte(2);
  EXPECT_TRUE(ledger.is_checkpoint_due());
  ledger.follow(entry_holding(later, EntryKind::Checkpoint, SnapshotId{2, kMiB, later}));
  EXPECT_FALSE(ledger.is_checkpoint_due());
}

}  // namespace
}  // namespace bloomgauge::redis
