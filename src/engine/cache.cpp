#include "engine/cache.h"

namespace bloomgauge {

void Cache::count_lookups(const CacheStats& batch) {
  hits_ += batch.hits;
  bloom_misses_ += batch.bloom_misses;
  misses_ += batch.misses;
  count(Event::Seen, batch.hits);
  count(Event::Unseen, batch.bloom_misses);
  count(Event::MissBloomFp, batch.misses);
  tallies_changed();
}

void Cache::write_stats(Writer& out) const {
  out.put(hits_.load(), bloom_misses_.load(), misses_.load());
}

void Cache::read_stats(Reader& in) {
  hits_ = in.get<uint64_t>();
  bloom_misses_ = in.get<uint64_t>();
  misses_ = in.get<uint64_t>();
}

}  // namespace bloomgauge
