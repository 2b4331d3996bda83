#include "engine/local_filter.h"

#include <algorithm>

#include "base/finally.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

/// An add and a remove may share an Idempotency-Key.
std::optional<ReplyMemory::Ticket> ticket_for(const Batch& batch, Op op, Hashes hashes) {
  if (batch.idempotency_key.empty()) return std::nullopt;
  ReplyMemory::Ticket ticket = ReplyMemory::ticket_for(batch.idempotency_key, hashes);
  if (op == Op::Remove) ticket.id = ~ticket.id;
  return ticket;
}

}  // namespace

Answers LocalFilter::check(const Batch& batch) {
  // A long one goes in parts, which stay in the processor's cache and let writes in between.
  constexpr size_t kPart = 16384;
  if (batch.keys.size() <= kPart) return check_part(batch);
  about_to_block();
  Answers seen;
  seen.reserve(batch.keys.size());
  for (Batch part = batch; seen.size() < batch.keys.size();) {
    part.keys = batch.keys.subspan(seen.size(), std::min(kPart, batch.keys.size() - seen.size()));
    const Answers more = check_part(part);
    seen.insert(seen.end(), more.begin(), more.end());
  }
  return seen;
}

Answers LocalFilter::check_part(const Batch& batch) {
  LazyHashes lazy(batch.keys, seed(), halves_read_);
  const Hashes hashes = lazy.all();
  if (next_expiry_ != kNever && next_expiry_ <= now()) {
    const std::lock_guard lock(lock_);
    pass_time(false);
  }
  std::shared_lock lock(lock_);
  lazy.require(chain_.halves_read());
  Answers seen = chain_.check(hashes);
  Judgement judgement;
  observer_.judge(hashes, seen, judgement);
  const double fp_rate = combined_fp_rate(chain_.generations());
  const SkipLogging logging = settings_.skip_log;
  lock.unlock();
  count(meter_.observe(judgement.evidence, fp_rate, fp_rate, now()));
  report(batch, {hashes, seen, judgement.verdicts}, 0, seen.size(), fp_rate, logging);
  return seen;
}

Answers LocalFilter::add(const Batch& batch) {
  if (batch.keys.empty()) return {};
  // A ticket is made from whole hashes.
  LazyHashes lazy(batch.keys, seed(),
                  batch.idempotency_key.empty() ? halves_read_.load() : Halves::Both);
  const Hashes hashes = lazy.all();
  Chain::Addition addition;
  Judgement judgement;
  std::optional<Answers> repeated;
  double fp_after = 0;
  SkipLogging logging{};
  const Ticket ticket = ticket_for(batch, Op::Add, hashes);
  write_data([&] {
    const Finally settling{[this] { settle_memory(); }};
    repeated = recall_or_make_room(ticket, hashes.size());
    if (repeated) return;
    if (settings_.window != 0) pass_time(true);
    addition = add_hashes(lazy, ticket, judgement);
    fp_after = combined_fp_rate(chain_.generations());
    logging = settings_.skip_log;
  });
  if (repeated) return *repeated;
  accepted_write();
  count(Event::Add, hashes.size());
  for (size_t i = 0; i < judgement.by_stretch.size(); ++i)
    count(meter_.observe(judgement.by_stretch[i], addition.stretches[i].fp_rate, fp_after, now()));
  size_t start = 0;
  for (const auto& stretch : addition.stretches) {
    report(batch, {hashes, addition.seen, judgement.verdicts}, start, stretch.end, stretch.fp_rate,
           logging);
    start = stretch.end;
  }
  return std::move(addition.seen);
}

/// The first reply to a repeated request. For a new one, reserves the memory to keep its reply.
std::optional<Answers> LocalFilter::recall_or_make_room(const Ticket& ticket, size_t keys) {
  if (!ticket) return std::nullopt;
  if (auto first = replies_.recall(*ticket, keys, now())) return first;
  if (replies_.bytes() + ReplyMemory::bytes_for(keys) > environment_.memory.limit() / 4) {
    throw Error(
        Fault::NoRoom,
        "the replies kept for Idempotency-Key fill their quarter of the memory budget; "
        "retry as they expire, within ten minutes, and send larger batches, or raise --max-memory");
  }
  reserve(ReplyMemory::bytes_for(keys));
  return std::nullopt;
}

/// Journals an add or a remove in one record with its reply, and keeps that reply.
void LocalFilter::commit_keys(Op op, Hashes hashes, const Homes& homes, bool relisted,
                              const Ticket& ticket, const Answers& answers) {
  Writer reply;
  if (ticket) ReplyMemory::write(reply, *ticket, answers, now());
  if (is_recorded()) {
    Writer operations;
    if (relisted || list_unrecorded_) write_list(operations, chain_.generations());
    write_keys(operations, op, hashes, homes);
    if (ticket) operations.put(Op::Reply);
    operations.put_raw(reply.bytes());
    record(operations);
    list_unrecorded_ = false;
  }
  Reader in(reply.bytes());
  if (ticket) replies_.replay(in);
}

Chain::Addition LocalFilter::add_hashes(LazyHashes& lazy, const Ticket& ticket,
                                        Judgement& judgement) {
  lazy.require(chain_.halves_read());
  const Hashes hashes = lazy.all();
  reserve(observer_.growth_for(hashes.size()));
  uint64_t reserved = chain_.bytes();
  const auto reserve_up_to = [&](uint64_t bytes) {
    if (bytes > reserved) reserve(bytes - reserved);
    reserved = std::max(reserved, bytes);
  };

  Generations before;
  const auto make_room = [&](const Chain& full) {
    if (before.empty()) before = full.generations();
    Generations next = policy(settings_).after_full(full.generations());
    Pages spare = spare_for(full, next);
    reserve_up_to(full.bytes() + full.growth_for(next));
    lazy.require(next.back().shape.halves_read());
    return full.relisted(std::move(next), std::move(spare));
  };
  const auto commit = [&](const Chain::Addition& addition) {
    reserve_up_to(chain_.bytes());  // A cuckoo table grows with repeated keys.
    commit_keys(Op::Add, hashes, addition.homes, addition.relisted, ticket, addition.seen);
  };
  Chain::Addition addition =
      chain_.add(hashes, Policy(settings_, 0), std::ref(make_room), std::ref(commit));

  if (addition.relisted) {
    const Generation& full = before.back();
    adopt_list(before, full.keys >= full.capacity
                           ? "the newest generation reached its capacity"
                           : "the bits set reached their share of the target");
  }
  chain_.drop_older_copies(hashes, addition.homes);
  observer_.add(hashes, addition, judgement);
  return addition;
}

Answers LocalFilter::remove(const Batch& batch) {
  const std::vector<Hash> hashes = hash_keys(batch.keys, seed());
  const Ticket ticket = ticket_for(batch, Op::Remove, hashes);
  Answers removed(hashes.size());
  std::optional<Answers> repeated;
  write_data([&] {
    require_removal(settings_.kind);
    const Finally settling{[this] { settle_memory(); }};
    repeated = recall_or_make_room(ticket, hashes.size());
    if (repeated) return;
    pass_time(false);
    const Homes homes = chain_.remove(hashes, [&](const Homes& found) {
      std::transform(found.begin(), found.end(), removed.begin(),
                     [](uint8_t home) { return home != kNoHome; });
      commit_keys(Op::Remove, hashes, found, false, ticket, removed);
    });
    observer_.remove(hashes, homes);
  });
  if (repeated) return *repeated;
  count(Event::Remove, std::count(removed.begin(), removed.end(), 1));
  return removed;
}

void LocalFilter::describe(Status& status) const {
  const Generations& list = chain_.generations();
  status.n = observer_.keys_held(chain_.generations());
  status.capacity = policy(settings_).capacity(list, status.n);
  status.generations = list.size();
  uint64_t cells = 0;
  double cells_in_use = 0;
  for (size_t place = 0; place < list.size(); ++place) {
    cells += list[place].shape.cells;
    cells_in_use += chain_.table(place).fill() * static_cast<double>(list[place].shape.cells);
  }
  status.m = cells;
  status.k = list.back().shape.probes();
  status.fill =
      list.size() == 1 ? chain_.table(0).fill() : cells_in_use / static_cast<double>(cells);
  status.estimated_fp_rate = combined_fp_rate(list);
  status.broken_target = broken_target(list);
  status.measured = meter_.read(*status.estimated_fp_rate, now());
  status.distinct_keys = observer_.keys_ever();
  status.expected_wrong_skips = expected_wrong_skips();
  status.memory_bytes += meter_.bytes();
  status.retention = retention(settings_, list.front().follows, now());
}

}  // namespace bloomgauge
