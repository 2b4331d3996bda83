#include "redis/log/bookmark_keeper.h"

namespace bloomgauge::redis {

LastProgress LastProgress::of(const Bookmark* bookmark) {
  if (bookmark == nullptr || bookmark->progress.empty()) return {};
  Reader in(bookmark->progress);
  LastProgress last{Provenance::read(in)};
  in.into(last.member, last.is_final);
  return last;
}

std::string LastProgress::bytes() const {
  Writer out;
  provenance.write(out);
  out.put(member, is_final);
  return out.take();
}

BookmarkKeeper::BookmarkKeeper(Catalog& catalog, Holder& holder, const Bookmark* last)
    : catalog_(catalog), holder_(holder) {
  if (last != nullptr) saved_ = *last;
}

void BookmarkKeeper::save(const LastProgress& progress) {
  const MutexLock lock(mutex_);
  if (has_ended_ || progress.provenance.is_empty()) return;
  Writer tallies;
  holder_.tallies().write(tallies);
  Bookmark next{.progress = progress.bytes(), .tallies = tallies.take()};
  if (saved_ && saved_->progress == next.progress && saved_->tallies == next.tallies) return;
  next.settings = saved_ ? saved_->settings : holder_.settings();
  next.settings.shared = true;
  catalog_.save_bookmark(holder_, next);
  saved_ = std::move(next);
  has_ended_ = progress.is_final;
}

void BookmarkKeeper::end(const std::function<void()>& last) {
  const MutexLock lock(mutex_);
  if (has_ended_) return;
  last();
  has_ended_ = true;
}

}  // namespace bloomgauge::redis
