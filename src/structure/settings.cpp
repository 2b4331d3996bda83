#include "structure/settings.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

template <class Enum>
bool is_known(Enum value) {
  return static_cast<size_t>(value) < names_of(value).size();
}

/// The first setting that differs and that no PATCH can change, or nothing.
std::string_view fixed_difference(const Settings& left, const Settings& right) {
  if (left.shared != right.shared) return "shared";
  if (left.type != right.type || left.kind != right.kind) return "kind";
  return left.seed != right.seed || left.random_seed != right.random_seed ? "seed" : "";
}

/// A reset cannot turn a shared one into a local one.
std::string_view way_to_start_afresh(const Settings& current, const Settings& wanted) {
  return current.shared && !wanted.shared ? "DELETE it and PUT it again"
                                          : "start afresh with PUT and ?reset=true";
}

}  // namespace

void Settings::validate() const {
  if (capacity < 1 || capacity > kMostCapacity) {
    throw Error(Fault::Invalid, "capacity must be a whole number from 1 to 1e12; got {}", capacity);
  }
  if (!(fp_rate >= kLowestFpRate && fp_rate < 1)) {
    throw Error(Fault::Invalid,
                "fp_rate must be at least 1e-12 and below 1, such as 0.01 for 1%; got {}", fp_rate);
  }
  if (type == Type::Cache && ages_out()) {
    throw Error(Fault::Invalid,
                "a cache's filter cannot rotate, since it would hide keys that are still cached; "
                "when_full must be grow, reject or saturate, and ttl or max_bytes drops old keys");
  }
  if (is_multiset(kind) && ages_out()) {
    throw Error(Fault::Invalid,
                "kind {} cannot be combined with when_full rotate or a window: removing a key that "
                "had aged out could erase another; use when_full grow and no window, or create it "
                "with kind bloom or exact",
                name_of(kind));
  }
  if (when_full == WhenFull::Saturate && (kind == Kind::Cuckoo || kind == Kind::Exact)) {
    throw Error(Fault::Invalid,
                "kind {} needs a slot for each key, so when_full cannot be saturate; use grow or "
                "reject",
                name_of(kind));
  }
  if (!has_capacity() && when_full != WhenFull::Grow) {
    throw Error(Fault::Invalid, "when_full {} needs a capacity", name_of(when_full));
  }
  if (when_full == WhenFull::Saturate && window != 0) {
    throw Error(Fault::Invalid,
                "when_full saturate is one fixed table, which cannot age keys out; with a window "
                "use grow, rotate or reject");
  }
}

void Settings::validate_change_to(const Settings& next) const {
  if (const std::string_view field = fixed_difference(*this, next); !field.empty()) {
    throw Error(Fault::Conflict, "{} cannot change, because the keys would be lost; {}", field,
                way_to_start_afresh(*this, next));
  }
  next.validate();
}

void Settings::write(Writer& out) const {
  out.put(type, kind, when_full, skip_log, random_seed, shared, capacity, fp_rate, seed, window,
          ttl, max_bytes);
}

Settings Settings::read(Reader& in) {
  Settings s;
  in.into(s.type, s.kind, s.when_full, s.skip_log, s.random_seed, s.shared, s.capacity, s.fp_rate,
          s.seed, s.window, s.ttl, s.max_bytes);
  expect_stored(is_known(s.type) && is_known(s.kind) && is_known(s.when_full) &&
                    is_known(s.skip_log) && std::min(s.window, s.ttl) >= 0 &&
                    std::max(s.window, s.ttl) <= kLongestDuration,
                "unknown settings");
  s.validate();
  return s;
}

void require_same(std::string_view name, const Settings& current, Settings wanted) {
  if (wanted.random_seed) {
    wanted.seed = current.seed;
    // An exact filter's seed is random when none is named, and then any will do.
    if (wanted.is_exact_filter()) wanted.random_seed = current.random_seed;
  }
  if (wanted == current) return;
  if (wanted.shared && !current.shared) {
    throw Error(Fault::Conflict,
                "{} {} exists here as a local one; PATCH {{\"shared\": true}} moves it into the "
                "store, or DELETE it and PUT it again to join without its keys",
                name_of(current.type), name);
  }
  if (const std::string_view field = fixed_difference(current, wanted); !field.empty()) {
    throw Error(Fault::Conflict,
                "{} {} exists with other settings, and {} cannot change; {}, or take it as it is "
                "with ?if_absent=true",
                name_of(current.type), name, field, way_to_start_afresh(current, wanted));
  }
  throw Error(Fault::Conflict,
              "{} {} exists with other settings; PATCH changes them and keeps its keys, "
              "?reset=true starts it afresh, and ?if_absent=true takes it as it is",
              name_of(current.type), name);
}

bool is_valid_name(std::string_view name) {
  constexpr size_t kLongest = 128;
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == ':' || c == '-';
  };
  return !name.empty() && name.size() <= kLongest &&
         std::isalnum(static_cast<unsigned char>(name.front())) != 0 &&
         std::all_of(name.begin(), name.end(), allowed);
}

void validate_name(std::string_view name) {
  if (!is_valid_name(name)) {
    throw Error(Fault::Invalid,
                "the name {} is not allowed: use 1 to 128 letters, digits and _ . : -, starting "
                "with a letter or digit",
                quote(name));
  }
}

}  // namespace bloomgauge
