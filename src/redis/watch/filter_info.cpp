#include "redis/watch/filter_info.h"

#include <algorithm>

#include "base/text.h"

namespace bloomgauge::redis {
namespace {

const Reply& required(const Reply& info, std::string_view name) {
  const Reply* value = info.field(name);
  if (value == nullptr) throw Error(Fault::Unavailable, "a filter's INFO has no field {}", name);
  return *value;
}

/// From a line of BF.DEBUG, such as "bytes:8 bits:64 hashes:24".
template <class Number>
std::optional<Number> debug_field(std::string_view line, std::string_view name) {
  while (!line.empty()) {
    std::string_view field = take_until(line, ' ');
    if (take_until(field, ':') == name) return parse_number<Number>(field);
  }
  return std::nullopt;
}

Status common_status(const Reply& info, Kind kind) {
  const Reply& expansion = required(info, "Expansion rate");
  const bool scales = !expansion.is_nil() && expansion.number() != 0;
  return {.settings = {.kind = kind, .when_full = scales ? WhenFull::Grow : WhenFull::Reject},
          .n = required(info, "Number of items inserted").number(),
          .generations = required(info, "Number of filters").number(),
          .memory_bytes = required(info, "Size").number()};
}

}  // namespace

Status bloom_status(const Reply& info, const Reply& debug) {
  Status status = common_status(info, Kind::Bloom);
  status.capacity = status.settings.capacity = required(info, "Capacity").number();
  std::optional<double> target;
  if (const Reply* rate = info.field("Error rate")) target = parse_number<double>(rate->text);
  if (debug.items.size() > 1) {
    status.m = 0;
    for (const Reply& layer : debug.items) {
      *status.m += debug_field<uint64_t>(layer.text, "bits").value_or(0);
    }
    status.k = debug_field<uint32_t>(debug.items.back().text, "hashes");
    // RedisBloom gives a scaling filter's first layer half of the rate that was asked for.
    target = debug_field<double>(debug.at(1).text, "ratio");
    if (target && status.settings.makes_room()) *target *= 2;
  }
  if (target > 0 && target < 1) status.target_fp_rate = target;
  status.settings.fp_rate = status.target_fp_rate.value_or(0);
  return status;
}

Status cuckoo_status(const Reply& info) {
  constexpr uint64_t kMostLayers = 65536;
  Status status = common_status(info, Kind::Cuckoo);
  const uint64_t expansion = required(info, "Expansion rate").number();
  uint64_t slots =
      required(info, "Number of buckets").number() * required(info, "Bucket size").number();
  for (uint64_t layer = 0; layer < std::min(status.generations, kMostLayers); ++layer) {
    status.capacity += slots;
    slots *= expansion;
  }
  status.m = status.settings.capacity = status.capacity;
  status.fill = status.saturation();
  return status;
}

std::string label_for(std::string_view key) {
  constexpr size_t kLongest = 200;
  if (!key.empty() && key.size() <= kLongest) return printable(key);
  return fmt::format("{}\\#{:016x}", printable(key.substr(0, kLongest)), checksum(key));
}

}  // namespace bloomgauge::redis
