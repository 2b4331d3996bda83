#include "catalog/claim_operations.h"

#include "base/units.h"
#include "cache/cache.h"

namespace bloomgauge {

Claim::Claim(const Batch& batch, uint64_t claimant, Millis lease, std::shared_ptr<Signal> signal)
    : BatchOperation(Role::Erase, batch),
      claimant_(claimant),
      lease_(lease),
      signal_(std::move(signal)) {}

Claim::Claim(Reader& proposal)
    : BatchOperation(Role::Erase, proposal),
      claimant_(proposal.get<uint64_t>()),
      lease_(proposal.get<Millis>()) {
  expect_stored(lease_ > 0 && lease_ <= kLongestDuration, "an impossible lease");
}

void Claim::propose(const Structure& structure, Writer& out) {
  propose_as(CommandCode::Claim, structure, out);
  out.put(claimant_, lease_);
}

bool Claim::step(Structure& structure, const Effects& effects) {
  if (structure.next_expiry() <= effects.now) structure.expire(effects);
  const auto* const filter = dynamic_cast<const Filter*>(&structure);
  if (filter != nullptr && waits_for_disk(*filter)) return false;
  const Hashes keys = hashes(structure.hashing()).all();
  if (filter != nullptr) {
    answers_ = findings_.emplace(filter->check(keys)).seen;
  } else if (batch_.keys.empty()) {
    answers_.assign(keys.size(), 0);  // It is another sidecar's, so nobody reads its answers.
  } else {
    answers_ = static_cast<const Cache&>(structure).have_values(batch_.keys, keys, effects.now);
  }
  const bool is_shared = effects.agreed_spare.has_value();
  const bool grants_done_keys = filter == nullptr && is_shared;
  busy_for_ = effects.claims->grant(keys, grants_done_keys ? Answers() : answers_, claimant_,
                                    lease_, effects);
  bool has_grants = false;
  bool has_busy = false;
  for (size_t i = 0; i < answers_.size(); ++i) {
    if (answers_[i] != 0) {
      if (grants_done_keys && busy_for_[i] == 0) has_idle_grants_ = true;
      busy_for_[i] = 0;
    } else {
      (busy_for_[i] == 0 ? has_grants : has_busy) = true;
    }
  }
  if (signal_ && has_busy && !has_grants) seat_ = effects.claims->seat(keys, busy_for_, signal_);
  return true;
}

void Claim::report(const Counters& counters) {
  if (findings_) report_lookups(counters, *findings_);
}

void Release::propose(const Structure& structure, Writer& out) {
  propose_as(CommandCode::Release, structure, out);
  out.put(claimant_, drops_work_);
}

bool Release::step(Structure& structure, const Effects& effects) {
  answers_ =
      effects.claims->release(hashes(structure.hashing()).all(), claimant_, drops_work_, effects);
  return true;
}

}  // namespace bloomgauge
