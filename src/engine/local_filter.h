#pragma once

#include "engine/chain.h"
#include "engine/filter.h"
#include "engine/observer.h"
#include "engine/reply_memory.h"
#include "engine/spare_memory.h"

namespace bloomgauge {

/// A filter whose tables are in this process.
class LocalFilter final : public Filter {
 public:
  using Filter::Filter;

  Answers check(const Batch& batch) override;
  Answers add(const Batch& batch) override;
  Answers remove(const Batch& batch) override;

  // local_filter_list.cpp
  void create() override;
  Rotation rotate(std::optional<uint64_t> capacity) override;
  void patch(const SettingsEdit& edit) override;
  /// Takes in the keys and settings of `target`, which it is about to replace. No one else may
  /// know of this filter yet, and writes to `target` must be held off.
  void merge_with(const LocalFilter& target);

  // local_filter_records.cpp
  void replay(Op op, Reader& in) override;
  void finish_loading() override;

 private:
  using Ticket = std::optional<ReplyMemory::Ticket>;

  void describe(Status& status) const override;
  Answers check_part(const Batch& batch);
  std::optional<Answers> recall_or_make_room(const Ticket& ticket, size_t keys);
  void commit_keys(Op op, Hashes hashes, const Homes& homes, bool relisted, const Ticket& ticket,
                   const Answers& answers);
  Chain::Addition add_hashes(LazyHashes& lazy, const Ticket& ticket, Judgement& judgement);

  // local_filter_list.cpp
  void do_upkeep() override;
  std::optional<uint64_t> release(Sacrifice sacrifice, uint64_t wanted) override;
  /// A change that can be refused may count on the memory that caches would then give up.
  Policy policy(const Settings& settings, bool refusable = true) const;
  Pages spare_for(const Chain& chain, const Generations& next);
  Chain relisted(const Chain& chain, Generations next);
  void change(const Settings& settings, Generations next, std::string_view reason);
  void follow_list();
  void adopt_list(const Generations& before, std::string_view reason);
  void pass_time(bool adding);
  void prepare_next_table();
  void settle_memory();

  // local_filter_records.cpp
  Pieces save(Writer& out) const override;
  void write_tallies(Writer& out) const override;
  void read_tallies(Reader& in);
  static void write_list(Writer& out, const Generations& list);
  void write_keys(Writer& out, Op op, Hashes hashes, const Homes& homes) const;
  void replay_list(Reader& in);
  void replay_keys(Op op, Reader& in);

  Chain chain_;
  Observer observer_;
  FpMeter meter_;
  ReplyMemory replies_;
  SpareMemory spare_{environment_.memory};
  Generation newest_at_upkeep_;
  /// Time has changed the list since the last record, so the next one must carry it.
  bool list_unrecorded_ = false;
  // Copies of what the chain says, for before the lock is taken.
  std::atomic<Millis> next_expiry_{kNever};
  std::atomic<Halves> halves_read_{Halves::Both};
};

}  // namespace bloomgauge
