#include "catalog/filter_rebuild.h"

#include <algorithm>

#include "base/log.h"
#include "filter/filter.h"

namespace bloomgauge {
namespace {

std::optional<Settings> settings_of(const Holder& holder) {
  const Status status = holder.status();
  return status.capacity != 0 ? std::optional(status.settings) : std::nullopt;
}

/// Captured hashes, and those in a shared log, suit only the old seed.
Settings with_seed_of(const std::optional<Settings>& old, Settings settings) {
  if (old) {
    settings.seed = old->seed;
    settings.random_seed = old->random_seed;
  } else if (settings.random_seed) {
    settings.seed = random_word();
  }
  return settings;
}

}  // namespace

FilterRebuild::Announcement::Announcement(std::shared_ptr<Sequencer> sequencer)
    : sequencer_(std::move(sequencer)), id_(sequencer_ ? sequencer_->begin_rebuild() : 0) {}

FilterRebuild::Announcement::~Announcement() {
  try {
    if (sequencer_) sequencer_->cancel_rebuild(id_);
  } catch (const std::exception& error) {
    // That only leaves the log with longer hashes than it needs, until the next rebuild.
    log::warning("rebuild_not_cancelled", {{"reason", error.what()}});
  }
}

void FilterRebuild::Announcement::finish(const std::shared_ptr<Holder>& successor,
                                         Takeover& takeover) {
  sequencer_->finish_rebuild(id_, successor, takeover);
  sequencer_.reset();
}

FilterRebuild::FilterRebuild(Catalog& catalog, std::string_view name,
                             const MakeSettings& make_settings)
    : catalog_(catalog),
      holder_(catalog.find_up_to_date(name, Type::Filter)),
      capture_(*holder_, catalog.environment().memory),
      old_settings_(settings_of(*holder_)),
      old_keys_(holder_->status().n),
      settings_(with_seed_of(old_settings_, make_settings(old_settings_))),
      announcement_(settings_.shared ? holder_->sequencer() : nullptr),
      successor_(catalog, *holder_, settings_, old_settings_ && can_remove(old_settings_->kind)) {}

void FilterRebuild::add(Keys keys) {
  successor_.add(hash_keys(keys, settings_.seed));
  source_keys_ += keys.size();
  source_sample_.add(keys);
}

/// Applies as many writes as are queued now, so it ends however fast more come.
void FilterRebuild::apply_captured(std::optional<Op> only) {
  for (size_t left = capture_.size(); left > 0;) {
    const std::optional<Capture::Change> change = capture_.take(only);
    if (!change) return;
    left -= std::min(left, change->hashes.size());
    if (change->op == Op::Add) {
      successor_.add(change->hashes);
    } else {
      successor_.remove(change->hashes);
    }
  }
}

void FilterRebuild::require_whole_source(bool may_shrink) const {
  const Status built = successor_.holder()->status();
  const bool has_forgotten = settings_.when_full == WhenFull::Rotate && built.retention &&
                             (settings_.window == 0 || *built.retention < settings_.window);
  if (has_forgotten) {
    throw Error(Fault::Conflict,
                "with when_full rotate, a capacity of {} cannot hold the upload's {} keys; give a "
                "larger capacity, or when_full grow",
                settings_.capacity, source_keys_);
  }
  // The source need not have the keys that have come since the start, nor those that have gone.
  const uint64_t expected = std::min(old_keys_, holder_->status().n);
  const uint64_t uploaded = std::min(source_keys_, built.n);
  if (!may_shrink && uploaded * 10 < expected * 9) {
    throw Error(Fault::Conflict,
                "the upload has {} keys, under 90% of the {} that filter {} holds, so the rebuild "
                "changed nothing; if the rest are to be forgotten, give ?shrink=true, or --shrink",
                uploaded, expected, holder_->name());
  }
  // A filter that is damaged cannot be asked.
  const Status old = holder_->status();
  if (may_shrink || !old_settings_ || (old.guarded && !old.guarded->damage.empty())) return;
  source_sample_.require_bare_keys(
      *holder_, ", or if its keys are to be forgotten, give ?shrink=true, or --shrink");
}

Status FilterRebuild::finish(bool may_shrink) {
  holder_->catch_up();
  keep_up();
  require_whole_source(may_shrink);
  approach();
  catalog_.finish_rebuild(holder_, *successor_.holder(), [this](const Holder::Store& store) {
    approach();
    if (settings_.shared) return announcement_.finish(successor_.holder(), *this);
    take_over(store);
  });
  return holder_->status();
}

/// A pass leaves only the writes that came while it ran, so a few passes leave little for the
/// pause.
void FilterRebuild::approach() {
  for (int pass = 0; pass < 3; ++pass) apply_captured(std::nullopt);
}

void FilterRebuild::take_over(const Holder::Store& store) {
  const auto complete = [this] {
    apply_captured(std::nullopt);
    if (settings_of(*holder_) == old_settings_) return;
    throw Error(Fault::Conflict,
                "the settings of filter {} changed during the rebuild, so the rebuild changed "
                "nothing; try again",
                holder_->name());
  };
  holder_->replace_filter(*successor_.holder(), complete, &Filter::inherit_replies, store);
}

}  // namespace bloomgauge
