#include <numeric>

#include "base/text.h"
#include "catalog/cache_operations.h"
#include "catalog/claim_operations.h"
#include "server/keys/batch.h"
#include "server/keys/data_plane.h"
#include "server/transport/limits.h"

namespace bloomgauge {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

constexpr Millis kDefaultLease = kMinute;
/// The working memory of one key beyond kBytesPerKey: its claim, its result and its seat.
constexpr uint64_t kBytesPerClaim = 256;

/// A request that is repeated under one Idempotency-Key gets the same holder, and so the same keys.
std::string name_holder(const Call& call) {
  if (claimant_of(call.query)) return std::string(call.query.get("holder").value_or(""));
  const std::string_view repeatable = call.request.head.idempotency_key;
  return fmt::format("{:016x}", repeatable.empty() ? random_word() : checksum(repeatable));
}

Batch claim_batch_for(Call& call, Keys keys) {
  Batch batch = batch_for(call, keys);
  batch.idempotency_key = {};
  return batch;
}

/// Claims a batch in one or more attempts, and waits between them if it may.
///
/// An attempt on a filter is one Claim. On a cache it is a Get, and then a Claim of the misses. A
/// key that was put between those two is looked up again.
class ClaimKeys final : public KeyRequest {
 public:
  explicit ClaimKeys(Call& call);

  Operation& operation() override { return *operation_; }
  std::optional<Served> conclude(Call& call) override;
  Reply reply() override;

 private:
  enum class Stage { Get, Claim, Release, Wait };
  struct Result {
    enum class Kind : uint8_t { Busy, Granted, Done } kind = Kind::Busy;
    /// When a busy key's lease ends.
    steady_clock::time_point free_at;
    /// Where a hit's JSON lies in `hits_`.
    size_t hit_start = 0;
    size_t hit_size = 0;
  };

  void attempt();
  void get();
  void claim();
  std::optional<Served> take_claim(Call& call);
  void keep_open(Result::Kind kind);

  const bool is_cache_;
  const std::string holder_name_;
  const uint64_t claimant_ = checksum(holder_name_);
  Millis lease_ = kDefaultLease;
  steady_clock::time_point deadline_;
  Allowance& memory_;
  KeyBatch keys_;
  /// Its keys are those that `open_` lists.
  Batch batch_;

  std::vector<Result> results_;
  std::string hits_;
  bool has_grants_ = false;
  /// The keys that the next operation is about, by their places in the request.
  std::vector<uint32_t> open_;
  std::vector<std::string_view> open_keys_;
  /// Keys to release, which a shared cache granted although they have values.
  std::vector<std::string_view> idle_keys_;

  Stage stage_ = Stage::Get;
  std::unique_ptr<Operation> operation_;
  /// Null if the present attempt is the last.
  std::shared_ptr<Signal> signal_;
};

ClaimKeys::ClaimKeys(Call& call)
    : is_cache_(call.type == Type::Cache),
      holder_name_(name_holder(call)),
      memory_(call.request.memory),
      keys_(call.request.body, call.request.head.content_type, memory_),
      batch_(claim_batch_for(call, keys_.keys())) {
  if (const auto lease = call.query.get("lease")) lease_ = parse_duration(*lease, "lease");
  if (const auto wait = call.query.get("wait"))
    deadline_ = steady_clock::now() + milliseconds(parse_duration(*wait, "wait", 0, limits::kWait));
  memory_.charge(batch_.keys.size() * kBytesPerClaim);
  call.charge_for_waiting();  // A refusal must not come after a grant.
  results_.resize(batch_.keys.size());
  open_.resize(batch_.keys.size());
  std::iota(open_.begin(), open_.end(), 0);
  attempt();
}

void ClaimKeys::attempt() { is_cache_ ? get() : claim(); }

void ClaimKeys::get() {
  stage_ = Stage::Get;
  operation_ = std::make_unique<Get>(
      batch_, [this, next = open_.begin()](Outcome outcome, std::string_view value) mutable {
        Result& result = results_[*next++];
        result.kind = outcome == Outcome::Hit ? Result::Kind::Done : Result::Kind::Busy;
        if (outcome != Outcome::Hit) return;
        result.hit_start = hits_.size();
        append_lookup(hits_, outcome, value, memory_);
        result.hit_size = hits_.size() - result.hit_start;
      });
}

void ClaimKeys::claim() {
  stage_ = Stage::Claim;
  const bool may_wait = !has_grants_ && steady_clock::now() < deadline_;
  signal_ = may_wait ? std::make_shared<Signal>() : nullptr;
  operation_ = std::make_unique<Claim>(batch_, claimant_, lease_, signal_);
}

/// Narrows the open keys to those with that result.
void ClaimKeys::keep_open(Result::Kind kind) {
  std::erase_if(open_, [&](uint32_t place) { return results_[place].kind != kind; });
  open_keys_.clear();
  for (const uint32_t place : open_) open_keys_.push_back(keys_.keys()[place]);
  batch_.keys = open_keys_;
}

std::optional<Served> ClaimKeys::conclude(Call& call) {
  switch (stage_) {
    case Stage::Get:
      keep_open(Result::Kind::Busy);
      if (open_.empty()) return KeyRequest::conclude(call);
      claim();
      break;
    case Stage::Claim:
      return take_claim(call);
    case Stage::Release:
      get();
      break;
    case Stage::Wait:
      // A key that was granted to a client that has gone would stay busy for a whole lease.
      if (call.request.interruption.is_raised()) return KeyRequest::conclude(call);
      attempt();
  }
  return std::nullopt;
}

std::optional<Served> ClaimKeys::take_claim(Call& call) {
  const auto& claim = static_cast<const Claim&>(*operation_);
  const steady_clock::time_point now = steady_clock::now();
  steady_clock::time_point wake_at = deadline_;
  std::vector<std::string_view> put_meanwhile;
  bool has_busy = false;
  for (size_t i = 0; i < open_.size(); ++i) {
    Result& result = results_[open_[i]];
    if (claim.answers()[i] != 0) {
      result.kind = Result::Kind::Done;
      if (is_cache_) put_meanwhile.push_back(batch_.keys[i]);
    } else if (claim.busy_for()[i] == 0) {
      result.kind = Result::Kind::Granted;
      has_grants_ = true;
    } else {
      result.free_at = now + milliseconds(claim.busy_for()[i]);
      wake_at = std::min(wake_at, result.free_at);
      has_busy = true;
    }
  }
  if (!put_meanwhile.empty()) {
    // The busy keys stay open only while the request could still wait for them.
    if (has_grants_) keep_open(Result::Kind::Done);
    if (claim.has_idle_grants()) {
      stage_ = Stage::Release;
      idle_keys_ = std::move(put_meanwhile);
      operation_ = std::make_unique<Release>(idle_keys_, claimant_, /*drops_work=*/false);
    } else {
      get();
    }
    return std::nullopt;
  }
  if (has_grants_ || !has_busy || !signal_) return KeyRequest::conclude(call);
  keep_open(Result::Kind::Busy);
  stage_ = Stage::Wait;
  call.wait(signal_, wake_at);
  return Served::Queued;
}

Reply ClaimKeys::reply() {
  const steady_clock::time_point now = steady_clock::now();
  std::string out = R"({"holder":)";
  out.reserve(results_.size() * 24 + hits_.size() + 64);
  append_json_string(out, holder_name_);
  out += R"(,"results":[)";
  uint64_t granted = 0;
  uint64_t busy = 0;
  for (const Result& result : results_) {
    if (result.kind == Result::Kind::Granted) {
      ++granted;
      out += std::string_view(R"({"result":"GRANTED"},)");
    } else if (result.kind == Result::Kind::Busy) {
      ++busy;
      const Millis left = std::chrono::ceil<milliseconds>(result.free_at - now).count();
      fmt::format_to(std::back_inserter(out), R"({{"result":"BUSY","retry_after":{}}},)",
                     to_seconds(std::max<Millis>(left, 1)));
    } else if (is_cache_) {
      out.append(hits_, result.hit_start, result.hit_size) += ',';
    } else {
      out += std::string_view(R"({"result":"SEEN"},)");
    }
  }
  holder->count(Event::ClaimGranted, granted);
  holder->count(Event::ClaimBusy, busy);
  holder->count(Event::ClaimDone, results_.size() - granted - busy);
  return end_results(std::move(out));
}

uint64_t required_claimant(const Query& query) {
  if (const auto claimant = claimant_of(query)) return *claimant;
  throw Error(Fault::Invalid, "release needs ?holder=, as the reply to the claim gave it");
}

class ReleaseKeys final : public KeyRequest {
 public:
  explicit ReleaseKeys(Call& call)
      : keys_(call.request.body, call.request.head.content_type, call.request.memory),
        release_(keys_.keys(), required_claimant(call.query)) {}

  Operation& operation() override { return release_; }
  Reply reply() override {
    std::string out = R"({"released":[)";
    for (const uint8_t was_held : release_.answers()) out += was_held != 0 ? "true," : "false,";
    return end_results(std::move(out));
  }

 private:
  KeyBatch keys_;
  Release release_;
};

}  // namespace

void add_claim_routes(Router& router) {
  for (const std::string path : {"/v1/filters/{name}/", "/v1/caches/{name}/"}) {
    add_key_route(router, {"POST", path + "claim", Access::Write, "lease wait holder context"},
                  parse<ClaimKeys>);
    add_key_route(router, {"POST", path + "release", Access::Write, "holder"}, parse<ReleaseKeys>);
  }
}

}  // namespace bloomgauge
