#pragma once

#include <optional>
#include <vector>

#include "catalog/waiting_room.h"
#include "structure/structure.h"
#include "table/flat_table.h"

namespace bloomgauge {

/// Who is working on which keys of one filter or cache. A key is known by the low half of its hash,
/// and a claimant by the hash of the `holder` that it gave.
///
/// A claimant renews by claiming again, so a new grant must not make good a value that it read
/// earlier. A cache therefore keeps a revocation when another ends a claim, whether by a put, an
/// invalidation or a takeover. That refuses the claimant's next put of the key.
///
/// Like a Structure, it has no lock and reads no clock, and a call that throws has changed nothing.
/// No answer depends on when `upkeep` ran, so every copy of a shared one gives the same answers.
class Claims {
 public:
  /// How long after its lease a claimant may still put its value, if nobody has taken over.
  static constexpr Millis kGrace = kHour;
  /// A revocation outlasts its lease by kGrace, or by this if a put caused it. Clients that never
  /// name their holder in a put leave one for each key, so an hour's worth could fill the memory.
  static constexpr Millis kGraceAfterPut = kMinute;

  /// Why a put is refused.
  struct Loss {
    size_t first_key;
    /// If no key has a revocation, the claimant may only be repeating its put.
    bool is_revoked = false;
  };

  Claims(Type type, MemoryAccount memory) : type_(type), memory_(std::move(memory)) {}
  Claims(const Claims&) = delete;
  Claims& operator=(const Claims&) = delete;
  ~Claims() { room_->wake_all(); }

  /// Grants or renews each key that nobody else holds, passing over those set in `is_done`, which
  /// may be empty. Returns how long each key stays busy, which is zero unless it was refused. A key
  /// that a batch repeats is busy the second time.
  std::vector<Millis> grant(Hashes keys, std::span<const uint8_t> is_done, uint64_t claimant,
                            Millis lease, const Effects& effects);
  /// Returns 1 for each key that the claimant still held. If it `drops_work`, its revocations end.
  std::vector<uint8_t> release(Hashes keys, uint64_t claimant, bool drops_work,
                               const Effects& effects);
  /// For keys that have just been added or put, whoever held them. It cannot fail.
  void complete(Hashes keys, std::optional<uint64_t> claimant, const Effects& effects);
  /// For keys that are about to be invalidated.
  void revoke(Hashes keys, const Effects& effects);
  /// Empty if the claimant may put every key. Otherwise the claimant comes to know of its
  /// revocations, so those keys are released and it can claim them afresh.
  std::optional<Loss> find_lost(Hashes keys, uint64_t claimant, const Effects& effects);

  /// Seats a request until the busy ones of `keys` have news. `busy_for` is what `grant` returned.
  std::unique_ptr<WaitingRoom::Seat> seat(Hashes keys, std::span<const Millis> busy_for,
                                          std::shared_ptr<Signal> signal) const;
  /// Throws if this process could not hold that many more.
  void require_room_for(size_t keys) const;

  uint64_t held() const { return held_; }
  MemoryAccount& memory() { return memory_; }
  const MemoryAccount& memory() const { return memory_; }

  /// Takes a step of noting the leases that have run out. Returns whether more is due.
  bool upkeep(const Effects& effects);
  /// Writes the piece at `cursor`, which starts at 0, and returns the next cursor if there is one.
  std::optional<uint64_t> save(uint64_t cursor, Writer& out) const;
  void replay(Reader& in);
  /// Takes in the claims of a filter that this one is about to replace.
  void inherit(const Claims& predecessor, const Effects& effects);

 private:
  enum class State : uint8_t {
    None,
    Held,
    Lapsed,   ///< Its lease has run out, and that has been counted.
    Revoked,  ///< Not a claim, but a revocation, which lasts until `expires_at`.
  };
  struct Slot {
    uint64_t key = 0;
    uint64_t claimant = 0;
    Millis expires_at = 0;
    /// The call of `grant` that last gave it out.
    uint64_t batch : 56 = 0;
    State state : 8 = State::None;

    bool is_held(Millis now) const { return state == State::Held && expires_at > now; }
    bool belongs_to(uint64_t whom) const { return state != State::None && claimant == whom; }
  };
  using Slots = std::vector<Slot>;

  Millis forgotten_at(const Slot& slot) const;
  Slot slot_of(uint64_t key, Millis now) const;
  Slot revocation_of(uint64_t key, uint64_t claimant, Millis now) const;
  Slot revoked(const Slot& claim, Millis grace, Millis now) const;
  template <class Visit>
  void look_up(Hashes keys, Millis now, Visit visit) const;
  size_t room_for(size_t keys) const;
  void make_room(size_t keys);
  void set(const Slot& slot);
  void apply(const Slots& changes, WaitingRoom::News news);
  static void write(Writer& out, const Slots& slots);
  static void record(const Slots& changes, const Effects& effects);
  void shrink_if_sparse();

  const Type type_;
  MemoryAccount memory_;
  FlatTable<Slot> slots_;
  uint64_t held_ = 0;
  uint64_t batches_ = 0;
  /// Only `upkeep` counts them, so that every copy of a shared one counts them all.
  uint64_t uncounted_expiries_ = 0;
  Millis upkeep_due_at_ = kNever;
  uint64_t upkeep_cursor_ = 0;
  const std::shared_ptr<WaitingRoom> room_ = std::make_shared<WaitingRoom>();
};

}  // namespace bloomgauge
