#include "table/cuckoo_table.h"

#include "table/pipeline.h"
#include "table/sizing.h"

namespace bloomgauge {
namespace {

constexpr uint32_t kMostCopies = std::numeric_limits<uint32_t>::max();

}  // namespace

CuckooTable::CuckooTable(const Shape& shape, Pages pages)
    : Table(shape),
      pages_(std::move(pages)),
      segments_(shape.segments()),
      segment_bytes_(shape.bytes() / shape.segments()),
      segment_buckets_(shape.cells / kBucketSlots / shape.segments()),
      fingerprint_mask_((uint64_t{1} << shape.k) - 1) {}

inline uint64_t CuckooTable::get(uint64_t segment, uint64_t slot) const {
  const uint64_t bit = slot * shape().k;
  return bloomgauge::load<uint64_t>(slots_of(segment) + bit / 8) >> bit % 8 & fingerprint_mask_;
}

inline void CuckooTable::set(uint64_t segment, uint64_t slot, uint64_t fingerprint) {
  const uint64_t bit = slot * shape().k;
  char* at = slots_of(segment) + bit / 8;
  store(at, (bloomgauge::load<uint64_t>(at) & ~(fingerprint_mask_ << bit % 8)) | fingerprint
                                                                                     << bit % 8);
}

inline uint16_t CuckooTable::other_bucket(uint64_t bucket, uint64_t fingerprint) const {
  // The two buckets add up to a value that the fingerprint gives, so each leads to the other.
  const uint64_t sum = reduce(scramble(fingerprint * kGoldenRatio), segment_buckets_);
  return static_cast<uint16_t>(sum - bucket + (sum < bucket ? segment_buckets_ : 0));
}

inline CuckooTable::Place CuckooTable::locate(Hash key) const {
  const uint64_t word = scramble(key.low ^ shape().salt * kGoldenRatio);
  const uint64_t fingerprint = 1 + reduce(scramble(key.high ^ word), fingerprint_mask_);
  const auto first = static_cast<uint16_t>(reduce(scramble(word), segment_buckets_));
  return {fingerprint, static_cast<uint32_t>(reduce(word, segments_.size())), first,
          other_bucket(first, fingerprint)};
}

inline void CuckooTable::fetch(const Place& place) const {
  for (const uint64_t bucket : {place.first, place.second}) {
    prefetch_line(slots_of(place.segment) + bucket * kBucketSlots * shape().k / 8);
    prefetch_line(slots_of(place.segment) + (bucket + 1) * kBucketSlots * shape().k / 8 + 7);
  }
}

inline bool CuckooTable::contains(const Place& place) const {
  bool found = false;
  for (uint64_t i = 0; i < kBucketSlots; ++i) {
    found |= get(place.segment, place.first * kBucketSlots + i) == place.fingerprint;
    found |= get(place.segment, place.second * kBucketSlots + i) == place.fingerprint;
  }
  if (segments_[place.segment].slotless != 0) found |= find_extra(place) != nullptr;
  return found;
}

inline bool CuckooTable::replace(uint64_t segment, uint64_t bucket, uint64_t fingerprint,
                                 uint64_t with) {
  for (uint64_t slot = bucket * kBucketSlots; slot < (bucket + 1) * kBucketSlots; ++slot) {
    if (get(segment, slot) == fingerprint) {
      set(segment, slot, with);
      return true;
    }
  }
  return false;
}

bool CuckooTable::take_slot(const Place& place) {
  const uint64_t segment = place.segment;
  uint64_t homeless = place.fingerprint;
  if (replace(segment, place.first, 0, homeless) || replace(segment, place.second, 0, homeless)) {
    return true;
  }
  const auto swap_into = [&](uint64_t slot) {
    const uint64_t resident = get(segment, slot);
    set(segment, slot, homeless);
    homeless = resident;
  };
  constexpr size_t kLongestWalk = 500;
  std::array<uint32_t, kLongestWalk> walk;
  uint64_t bucket = place.first;
  uint64_t dice = place.fingerprint ^ entries_;
  for (uint32_t& slot : walk) {
    dice = scramble(dice + kGoldenRatio);
    slot = static_cast<uint32_t>(bucket * kBucketSlots + reduce(dice, kBucketSlots));
    swap_into(slot);
    bucket = other_bucket(bucket, homeless);
    if (replace(segment, bucket, 0, homeless)) return true;
  }
  std::for_each(walk.rbegin(), walk.rend(), swap_into);
  return false;
}

CuckooTable::Extra CuckooTable::extra_for(const Place& place) {
  const uint16_t bucket = std::min(place.first, place.second);
  return {nonzero(place.fingerprint + bucket * kGoldenRatio), 1, bucket, false};
}

CuckooTable::Extra* CuckooTable::find_extra(const Place& place) const {
  const Extra wanted = extra_for(place);
  return segments_[place.segment].extras.find(
      wanted.key, [&](const Extra& extra) { return extra.bucket == wanted.bucket; });
}

void CuckooTable::add_extra(Segment& segment, const Extra& extra) {
  extra_bytes_ -= segment.extras.bytes();
  segment.extras.insert(extra);
  extra_bytes_ += segment.extras.bytes();
  segment.slotless += extra.slotless ? 1 : 0;
}

void CuckooTable::find(Hashes keys, Marks marks, uint8_t mark) const {
  pipeline<16>(
      keys, marks, [this](Hash key) { return locate(key); },
      [this](const Place& place) { fetch(place); },
      [&](size_t index, const Place& place) {
        marks[index] = contains(place) ? mark : 0;
        return true;
      });
}

Inserted CuckooTable::insert(Hashes keys, Marks marks, std::span<Receipt> receipts, Limit limit) {
  const double rate_per_entry = expected_fp_rate(shape(), 1);
  size_t new_keys = 0;
  const auto add = [&](size_t index, const Place& place) {
    const bool present = contains(place);
    if (!present) {
      const double rate = std::min(1.0, rate_per_entry * static_cast<double>(entries_ + 1));
      if (new_keys == limit.new_keys || rate > limit.fp_rate) return false;
      ++new_keys;
      ++entries_;
    }
    if (Extra* known = present ? find_extra(place) : nullptr) {
      known->copies += known->copies != kMostCopies ? 1 : 0;
    } else if (present || !take_slot(place)) {
      Extra extra = extra_for(place);
      extra.slotless = !present;
      add_extra(segments_[place.segment], extra);
    }
    marks[index] = present ? 1 : 0;
    receipts[index] = 1;
    return true;
  };
  const size_t done = pipeline<16>(
      keys, marks, [this](Hash key) { return locate(key); },
      [this](const Place& place) { fetch(place); }, add);
  return {done, new_keys};
}

void CuckooTable::undo(Hash key, Receipt receipt) {
  if (receipt != 0) remove(key);
}

void CuckooTable::remove(Hash key) {
  const Place place = locate(key);
  if (Extra* extra = find_extra(place)) {
    if (extra->copies == kMostCopies || --extra->copies != 0) return;
    Segment& segment = segments_[place.segment];
    if (extra->slotless) {
      --segment.slotless;
      --entries_;
    }
    segment.extras.erase(extra);
  } else if (replace(place.segment, place.first, place.fingerprint, 0) ||
             replace(place.segment, place.second, place.fingerprint, 0)) {
    --entries_;
  }
}

double CuckooTable::fp_rate() const {
  return std::min(1.0, expected_fp_rate(shape(), 1) * static_cast<double>(entries_));
}

double CuckooTable::fill() const {
  return std::min(1.0, static_cast<double>(entries_) / static_cast<double>(shape().cells));
}

uint64_t CuckooTable::save(uint64_t cursor, Writer& out) const {
  const FlatTable<Extra>& extras = segments_[cursor].extras;
  out.put(cursor);
  out.put_raw({slots_of(cursor), segment_bytes_});
  out.put(static_cast<uint32_t>(extras.size()));
  extras.for_each(
      [&](const Extra& extra) { out.put(extra.key, extra.copies, extra.bucket, extra.slotless); });
  return cursor + 1 == segments_.size() ? kSaved : cursor + 1;
}

void CuckooTable::load(Reader& piece) {
  const auto index = piece.get<uint64_t>();
  expect_stored(index < segments_.size(), "a segment that lies outside its table");
  const std::string_view slots = piece.get_raw(segment_bytes_);
  std::copy(slots.begin(), slots.end(), slots_of(index));
  const uint32_t extras = piece.get_count(15);
  Segment& segment = segments_[index];
  extra_bytes_ -= segment.extras.bytes();
  segment = {};
  if (extras != 0) segment.extras.reserve(extras);
  extra_bytes_ += segment.extras.bytes();
  for (uint32_t i = 0; i < extras; ++i) {
    Extra extra{};
    piece.into(extra.key, extra.copies, extra.bucket, extra.slotless);
    expect_stored(extra.key != 0 && extra.copies != 0, "an empty cuckoo entry");
    add_extra(segment, extra);
  }
}

void CuckooTable::recount() {
  entries_ = 0;
  for (uint64_t segment = 0; segment < segments_.size(); ++segment) {
    entries_ += segments_[segment].slotless;
    for (uint64_t slot = 0; slot < segment_buckets_ * kBucketSlots; ++slot) {
      entries_ += get(segment, slot) != 0 ? 1 : 0;
    }
  }
}

}  // namespace bloomgauge
