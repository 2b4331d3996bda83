#include "redis/shared_filter.h"

#include <algorithm>

#include "base/log.h"
#include "base/units.h"
#include "engine/reply_memory.h"
#include "redis/sharding.h"

namespace bloomgauge::redis {
namespace {

using std::chrono::steady_clock;

/// Returns the value that the key has, which is the one given if it had none.
const Script kClaim(R"lua(
local first = redis.call('GET', KEYS[1])
if not first then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return first or ARGV[1]
)lua");

}  // namespace

/// One shard's part of a request.
struct SharedFilter::Visit {
  uint32_t index;
  Shard shard;
  ShardState state;
  std::vector<Hash> keys;
  std::string receipt;

  std::string answers;
  bool done = false;
  bool all_repeated = true;
  bool full = false;             ///< The last step found no room.
  std::string_view changes_for;  ///< Why this step changes the list, if it does.
};

void SharedFilter::require_supported(const Settings& settings) const {
  if (settings.kind != Kind::Bloom) {
    throw Error(Fault::Invalid, "kind {} cannot be shared; use kind bloom, or leave shared out",
                name_of(settings.kind));
  }
}

void SharedFilter::build(Definition& definition) {
  definition.shards = shards_for(definition.settings);
  const ShardState first = first_state(definition, now());
  store().require_room(first.bytes() * definition.shards);
  std::vector<Command> commands;
  for (uint32_t index = 0; index < definition.shards; ++index) {
    commands.push_back(Shard(name(), definition.incarnation, index).create(first));
  }
  store().client().run(commands);
}

void SharedFilter::demolish(uint64_t incarnation) {
  store().erase_all(Shard::pattern(name(), incarnation));
}

void SharedFilter::vet(const Definition& next) {
  uint64_t growth = 0;
  for (uint32_t index = 0; index < next.shards; ++index) {
    const ShardState state = start_visit(next, index).state;
    if (state.list.empty()) throw Replaced();
    try {
      growth += std::max(fitted(state, next, now()).bytes(), state.bytes()) - state.bytes();
    } catch (const Error& error) {
      throw Error(error.fault(), "in shard {} of {}, {}", index + 1, next.shards, error.what());
    }
  }
  store().require_room(growth);
}

bool SharedFilter::follow(const Definition& definition) {
  {
    const std::lock_guard lock(sightings_mutex_);
    if (std::exchange(sighted_incarnation_, definition.incarnation) != definition.incarnation) {
      sightings_.assign(definition.shards, {});
    }
  }
  std::vector<Visit> visits;
  for (uint32_t index = 0; index < definition.shards; ++index) {
    visits.push_back(start_visit(definition, index));
  }
  if (make_visits(visits, definition, Purpose::Survey)) return true;
  const std::optional<Definition> latest = store().read(name());
  if (latest && latest->incarnation == definition.incarnation) throw lost("a shard");
  return false;
}

Answers SharedFilter::add(const Batch& batch) try {
  Answers seen = look_up(batch, Purpose::Add);
  accepted_write();
  return seen;
} catch (const Error& error) {
  if (error.fault() == Fault::NoRoom) note_refusal(error);
  throw;
}

Answers SharedFilter::look_up(const Batch& batch, Purpose purpose) {
  about_to_block();
  const Definition definition = ready();
  const std::vector<Hash> hashes = hash_keys(batch.keys, definition.settings.seed);
  const std::string receipt = purpose == Purpose::Add && !batch.idempotency_key.empty()
                                  ? claim_receipt(batch.idempotency_key, hashes, definition)
                                  : "";
  std::vector<Visit> visits;
  std::vector<size_t> visit_of(definition.shards, definition.shards);
  for (const Hash& key : hashes) {
    const uint32_t index = shard_of(key, definition.shards);
    if (visit_of[index] == definition.shards) {
      visit_of[index] = visits.size();
      visits.emplace_back(start_visit(definition, index)).receipt = receipt;
    }
    visits[visit_of[index]].keys.push_back(key);
  }
  if (!make_visits(visits, definition, purpose)) {
    if (refresh().incarnation != definition.incarnation) throw Replaced();
    throw lost("a shard");
  }

  Answers seen(hashes.size());
  std::vector<size_t> taken(visits.size());
  for (size_t i = 0; i < hashes.size(); ++i) {
    const size_t at = visit_of[shard_of(hashes[i], definition.shards)];
    seen[i] = visits[at].answers[taken[at]++] == '1' ? 1 : 0;
  }
  if (std::any_of(visits.begin(), visits.end(), [](const Visit& v) { return !v.all_repeated; })) {
    if (purpose == Purpose::Add) count(Event::Add, hashes.size());
    report(batch, {hashes, seen, {}}, 0, seen.size(), fp_rate(), definition.settings.skip_log);
  }
  return seen;
}

/// Each shard keeps its own answers under the id returned, in the step that adds the keys. So a
/// repeat, through any sidecar, completes a batch that failed half-way.
std::string SharedFilter::claim_receipt(std::string_view idempotency_key, Hashes hashes,
                                        const Definition& definition) {
  const auto ticket = ReplyMemory::ticket_for(idempotency_key, hashes);
  std::string id = fmt::format("{:016x}{:016x}", ticket.id, ticket.request);
  Command claim = Command::calling(kClaim,
                                   {fmt::format("{}{}/ticket/{:016x}/{:016x}", kKeyPrefix, name(),
                                                definition.incarnation, ticket.id)},
                                   {id, std::to_string(ReplyMemory::kKeptFor)});
  claim.repeatable = true;
  if (store().client().run(claim).text != id) throw ReplyMemory::key_reused();
  return id;
}

SharedFilter::Visit SharedFilter::start_visit(const Definition& definition, uint32_t index) const {
  Visit visit{index, Shard(name(), definition.incarnation, index)};
  const std::lock_guard lock(sightings_mutex_);
  if (sighted_incarnation_ == definition.incarnation) visit.state = sightings_.at(index).state;
  return visit;
}

std::optional<ShardState> SharedFilter::due_change(Visit& visit, const Definition& definition,
                                                   Purpose purpose) const {
  const Policy policy = policy_of(visit.state.settings, now());
  const bool adding = purpose == Purpose::Add;
  const auto relisted = [&](Generations list, std::string_view reason) {
    ShardState next = visit.state;
    next.list = std::move(list);
    next.require_storable();
    visit.changes_for = reason;
    return next;
  };
  if (policy.is_due(visit.state.list, adding)) {
    return relisted(policy.after_time(visit.state.list, adding), "its window moved on");
  }
  if (purpose != Purpose::Check && visit.state.revision < definition.revision) {
    visit.changes_for = "it was asked to";
    try {
      return fitted(visit.state, definition, now());
    } catch (const Error& error) {
      // It filled up after the change was vetted. It keeps the settings that its bits allow.
      log::warning("shard_not_changed",
                   {{"filter", name()}, {"shard", visit.index}, {"reason", error.what()}});
      ShardState next = visit.state;
      next.revision = definition.revision;
      next.rotations = definition.rotations;
      return next;
    }
  }
  if (!visit.full) return std::nullopt;
  try {
    return relisted(policy.after_full(visit.state.list), "its newest generation was full");
  } catch (const Error& error) {
    throw Error(error.fault(), "in shard {} of {}, {}", visit.index + 1, definition.shards,
                error.what());
  }
}

Command SharedFilter::next_step(Visit& visit, const Definition& definition, Purpose purpose) const {
  const ShardState& state = visit.state;
  visit.changes_for = {};
  if (state.list.empty()) return visit.shard.survey(state);  // Which finds it stale.
  if (const auto next = due_change(visit, definition, purpose)) {
    return visit.shard.relist(state, *next);
  }
  if (purpose == Purpose::Survey) return visit.shard.survey(state);
  const Hashes rest = Hashes(visit.keys).subspan(visit.answers.size());
  const Hashes keys = rest.first(std::min(rest.size(), Shard::kMostKeys));
  if (purpose == Purpose::Check) return visit.shard.check(state, keys);
  return visit.shard.add(state, keys, policy_of(state.settings, now()).room(state.list),
                         {visit.receipt, visit.answers.size()});
}

bool SharedFilter::make_visits(std::span<Visit> visits, const Definition& definition,
                               Purpose purpose) {
  constexpr size_t kRoundBytes = 2 * kMiB;
  constexpr int kUsualRounds = 4;  // Before a step: learning a list, and changing it.
  Client& client = store().client();
  auto progressed = steady_clock::now();
  for (int idle_rounds = 0;; ++idle_rounds) {
    std::vector<Visit*> round;
    std::vector<Command> commands;
    size_t bytes = 0;
    for (Visit& visit : visits) {
      if (visit.done || bytes > kRoundBytes) continue;
      commands.push_back(next_step(visit, definition, purpose));
      for (const std::string& word : commands.back().words) bytes += word.size();
      round.push_back(&visit);
    }
    if (round.empty()) return true;
    const auto sent = steady_clock::now();
    if (idle_rounds > kUsualRounds &&
        sent - progressed > std::chrono::milliseconds(client.timeout())) {
      throw Error(Fault::Unavailable, "other sidecars keep changing a shard of {}; try again",
                  name());
    }
    const std::vector<Reply> replies = client.run(commands);

    for (size_t i = 0; i < round.size(); ++i) {
      Visit& visit = *round[i];
      const Generations before = visit.changes_for.empty() ? Generations() : visit.state.list;
      const Shard::Result result = Shard::read(replies[i], visit.state);
      if (result.outcome == Shard::Outcome::Lost) return false;
      // A survey may be overtaken by an add that was sent after it, and must not hide that one.
      remember(visit, definition, purpose == Purpose::Survey ? sent : steady_clock::now(), result);
      visit.full = result.outcome == Shard::Outcome::Full;
      if (result.outcome == Shard::Outcome::Stale) continue;
      if (!visit.changes_for.empty()) {
        note_change(visit, before);
        continue;
      }
      visit.answers += result.answers;
      visit.all_repeated = visit.all_repeated && result.outcome == Shard::Outcome::Repeated;
      visit.done = visit.answers.size() >= visit.keys.size();
      if (visit.done || !result.answers.empty()) {
        progressed = steady_clock::now();
        idle_rounds = 0;
      }
    }
  }
}

void SharedFilter::remember(const Visit& visit, const Definition& definition,
                            steady_clock::time_point time, const Shard::Result& result) {
  const std::lock_guard lock(sightings_mutex_);
  if (sighted_incarnation_ != definition.incarnation) return;
  Sighting& sighting = sightings_.at(visit.index);
  if (time >= sighting.time) {
    if (sighting.state.version != visit.state.version) sighting.held = 0;
    sighting.state = visit.state;
    sighting.time = time;
  }
  if (result.ever != 0) {
    sighting.held = result.held;
    sighting.ever = result.ever;
  }
}

/// For the one sidecar whose change of a list, which was `before`, took effect.
void SharedFilter::note_change(const Visit& visit, const Generations& before) const {
  const Generations& list = visit.state.list;
  uint64_t dropped_keys = 0;
  for (const Generation& generation : before) {
    if (!visit.state.bits_set.contains(generation.id)) dropped_keys += generation.keys;
  }
  count(Event::Forgotten, dropped_keys);
  std::string_view event = "generation_dropped";
  if (list.back().id > before.back().id) {
    const bool rotated = list.back().epoch != before.back().epoch;
    count(rotated ? Event::Rotation : Event::Growth, 1);
    event = rotated ? "filter_rotated" : "filter_grew";
  } else if (dropped_keys == 0) {
    return;
  }
  log::info(event, {{"filter", name()},
                    {"shard", visit.index},
                    {"reason", visit.changes_for},
                    {"generation", list.back().id},
                    {"generations", list.size()},
                    {"dropped_keys", dropped_keys},
                    {"estimated_fp_rate", combined_fp_rate(list)}});
}

Answers SharedFilter::remove(const Batch& /*batch*/) {
  require_removal(Kind::Bloom);
  return {};
}

Rotation SharedFilter::rotate(std::optional<uint64_t> capacity) {
  uint64_t held = 0;
  redefine([&](Definition& next) {
    held = status().n;
    next.settings.capacity = capacity.value_or(next.settings.capacity);
    ++next.rotations;
    return true;
  });
  const uint64_t kept = status().n;
  return {held - std::min(held, kept), kept};
}

/// The adds that looked new count the keys of one epoch, but for its false positives.
uint64_t SharedFilter::Sighting::keys() const {
  constexpr double kNegligibleRate = 0.01;
  std::map<uint64_t, uint64_t> by_epoch;
  uint64_t most = 0;
  for (const Generation& g : state.list) most = std::max(most, by_epoch[g.epoch] += g.keys);
  const bool is_exact = by_epoch.size() == 1 && combined_fp_rate(state.list) <= kNegligibleRate;
  return is_exact ? most : std::max(most, held);
}

double SharedFilter::fp_rate() const {
  const std::lock_guard lock(sightings_mutex_);
  double sum = 0;
  for (const Sighting& sighting : sightings_) sum += combined_fp_rate(sighting.state.list);
  return sum / static_cast<double>(sightings_.size());
}

void SharedFilter::describe_data(Status& status) const {
  status.estimated_fp_rate = fp_rate();
  status.expected_wrong_skips = expected_wrong_skips();
  uint64_t cells = 0;
  uint64_t bits_set = 0;
  uint64_t ever = 0;
  Millis follows = 0;
  const std::lock_guard lock(sightings_mutex_);
  for (const Sighting& sighting : sightings_) {
    const Generations& list = sighting.state.list;
    if (list.empty()) continue;  // Just reset, and about to be surveyed.
    const uint64_t keys = sighting.keys();
    status.n += keys;
    ever += list.front().id == 0 ? keys : std::max(keys, sighting.ever);
    status.capacity += allocated_capacity(list);
    status.generations = std::max<uint64_t>(status.generations, list.size());
    status.memory_bytes += sighting.state.bytes();
    status.k = list.back().shape.k;
    for (const Generation& generation : list) cells += generation.shape.cells;
    for (const auto& table : sighting.state.bits_set) bits_set += table.second;
    follows = std::max(follows, list.front().follows);
  }
  status.m = cells;
  status.fill = static_cast<double>(bits_set) / static_cast<double>(std::max<uint64_t>(1, cells));
  status.distinct_keys = ever;
  status.retention = retention(settings_, follows, now());
}

}  // namespace bloomgauge::redis
