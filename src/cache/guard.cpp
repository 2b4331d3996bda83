#include "cache/guard.h"

#include <algorithm>

#include "table/sizing.h"

namespace bloomgauge {

Guard::Size Guard::size_for(const Settings& settings, uint64_t keys) {
  // Past 60% live keys, rebuilding at the same size would buy too little room for its cost.
  const bool grows = settings.when_full == WhenFull::Grow;
  if (grows && keys * 5 > settings.capacity * 3) {
    const uint64_t capacity = std::max(settings.capacity, keys) * 2;
    return {shape_for(settings.kind, capacity, settings.fp_rate), capacity};
  }
  // A growing cache needs no margin, since it rebuilds if chance fills it early. So it keeps the
  // textbook's m and k, unless it is large enough to be faster in blocks.
  Shape shape = shape_for(settings.kind, settings.capacity, settings.fp_rate);
  const bool scattered = shape.layout == Layout::Classic || shape.layout == Layout::Counting;
  if (settings.when_full == WhenFull::Saturate || (grows && scattered)) {
    shape = textbook_shape(settings.kind, settings.capacity, settings.fp_rate);
  }
  return {shape, settings.capacity};
}

Guard::Guard(uint64_t id, const Size& size)
    : id_(id), capacity_(size.capacity), table_(Table::make(size.shape)) {}

bool Guard::is_nearly_full(uint64_t keys, double fp_rate) const {
  constexpr double kShare = 0.9;
  return static_cast<double>(keys) >= static_cast<double>(capacity_) * kShare ||
         table_->fp_rate() >= fp_rate * kShare;
}

void Guard::note(Hashes keys) {
  const bool counts_stale = !can_remove(table_->shape().kind());
  if (counts_stale) held_.add(keys);
  const uint64_t allowance = Shadow::allowance(table_->bytes());
  for (const Hash& key : keys) {
    if (shadow_.covers(key)) shadow_.add(key, allowance);
  }
}

void Guard::add(Hashes keys) {
  table_->insert_all(keys);
  note(keys);
}

void Guard::note_departures(Hashes keys) {
  if (can_remove(table_->shape().kind())) {
    for (const Hash& key : keys) shadow_.remove(key, true);
  } else {
    departures_ += keys.size();
  }
}

void Guard::remove(Hashes keys) {
  for (const Hash& key : keys) table_->remove(key);
  note_departures(keys);
}

uint64_t Guard::stale_keys(uint64_t live) const {
  return std::min(departures_, held_.count() - std::min(held_.count(), live));
}

void Guard::judge(Hashes keys, const std::vector<uint8_t>& passed, Evidence& evidence) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (shadow_.covers(keys[i]) && !shadow_.holds(keys[i])) evidence.add(keys[i], passed[i] != 0);
  }
}

void Guard::write_observations(Writer& out) const {
  out.put(departures_);
  shadow_.write(out);
  held_.write(out);
}

void Guard::read_observations(Reader& in) {
  in.into(departures_);
  shadow_.read(in);
  held_.read(in);
}

}  // namespace bloomgauge
