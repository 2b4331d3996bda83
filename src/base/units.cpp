#include "base/units.h"

#include <fmt/chrono.h>

#include <array>
#include <cctype>
#include <cmath>
#include <ctime>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace bloomgauge {
namespace {

struct Unit {
  std::string_view name;
  uint64_t factor;
};

constexpr std::array<Unit, 6> kTimeUnits{
    {{"w", 7 * kDay}, {"d", kDay}, {"h", kHour}, {"m", kMinute}, {"s", kSecond}, {"ms", 1}}};

constexpr uint64_t kTiB = 1024 * kGiB;
// clang-format off
constexpr std::array<Unit, 18> kSizeUnits{{
    {"TiB", kTiB}, {"GiB", kGiB}, {"MiB", kMiB}, {"KiB", kKiB}, {"B", 1}, {"", 1},
    {"Ti", kTiB}, {"Gi", kGiB}, {"Mi", kMiB}, {"Ki", kKiB},
    {"T", kTiB}, {"G", kGiB}, {"M", kMiB}, {"K", kKiB},
    {"TB", 1'000'000'000'000}, {"GB", 1'000'000'000}, {"MB", 1'000'000}, {"kB", 1'000}}};
// clang-format on

constexpr std::string_view kDecimal = "0123456789.";

std::string_view take_prefix(std::string_view& text, size_t size) {
  const std::string_view prefix = text.substr(0, size);
  text.remove_prefix(prefix.size());
  return prefix;
}

/// Takes a number and its unit from the front of `text`.
std::optional<double> take_quantity(std::string_view& text, std::span<const Unit> units) {
  const auto number = parse_number<double>(take_prefix(text, text.find_first_not_of(kDecimal)));
  const std::string_view name = trim(take_prefix(text, text.find_first_of(kDecimal)));
  for (const Unit& unit : units) {
    if (number && equals_ignoring_case(name, unit.name)) {
      return *number * static_cast<double>(unit.factor);
    }
  }
  return std::nullopt;
}

std::optional<Millis> read_duration(std::string_view text) {
  if (text.find('M') != std::string_view::npos) return std::nullopt;  // It could mean months.
  double total = 0;
  text = trim(text);
  do {
    const auto part = take_quantity(text, kTimeUnits);
    if (!part) return std::nullopt;
    total += *part;
  } while (!text.empty());
  if ((total < 1 && total != 0) || total > static_cast<double>(kLongestDuration))
    return std::nullopt;
  return std::llround(total);
}

std::optional<Millis> read_rfc3339(std::string text) {
  // A query string turns the plus of an offset into a space.
  if (text.size() > 20 && text[text.size() - 6] == ' ') text[text.size() - 6] = '+';
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  std::tm fields{};
  const char* end = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &fields);
  if (end == nullptr) return std::nullopt;
  std::string_view rest(end);
  std::optional<double> fraction = 0.0;
  if (rest.starts_with('.')) {
    fraction = parse_number<double>(take_prefix(rest, rest.find_first_not_of(kDecimal)));
  }
  end = strptime(rest.data(), "%z", &fields);
  if (!fraction || end != text.data() + text.size()) return std::nullopt;
  const Millis offset = fields.tm_gmtoff;
  // strptime takes any day up to 31, and timegm would carry it into the next month.
  std::tm day{.tm_mday = fields.tm_mday, .tm_mon = fields.tm_mon, .tm_year = fields.tm_year};
  timegm(&day);
  if (day.tm_mday != fields.tm_mday || fields.tm_sec > 60 || std::abs(offset) * kSecond >= kDay)
    return std::nullopt;
  return (timegm(&fields) - offset) * kSecond + std::llround(*fraction * kSecond);
}

}  // namespace

Millis parse_duration(std::string_view text, std::string_view field, Millis least, Millis most) {
  const auto duration = read_duration(text);
  if (duration && *duration >= least && *duration <= most) return *duration;
  throw Error(Fault::Invalid,
              R"({} must be a duration from {} to {}, such as "90s" or "1h"; got {})", field,
              least == 1 ? "1ms" : format_duration(least), format_duration(most), quote(text));
}

std::string format_duration(Millis duration) {
  for (const Unit& unit : std::span(kTimeUnits).subspan(1)) {
    const auto factor = static_cast<Millis>(unit.factor);
    if (duration % factor == 0 && duration != 0) {
      return fmt::format("{}{}", duration / factor, unit.name);
    }
  }
  return "0s";
}

uint64_t parse_size(std::string_view text, std::string_view field) {
  std::string_view rest = trim(text);
  const auto bytes = take_quantity(rest, kSizeUnits);
  if (!bytes || !rest.empty() || *bytes < 1 || *bytes > 1e18) {
    throw Error(Fault::Invalid, R"({} must be a size such as "512MiB" or "2GiB"; got {})", field,
                quote(text));
  }
  return static_cast<uint64_t>(*bytes);
}

uint64_t size_or(std::string_view text, std::string_view flag, uint64_t otherwise,
                 std::string_view least) {
  if (text.empty()) return otherwise;
  const uint64_t size = parse_size(text, flag);
  if (size >= parse_size(least, flag)) return size;
  throw Error(Fault::Invalid, "{} must be at least {}, and {} is {}; give its unit, as in 512MiB",
              flag, least, quote(text), format_size(size));
}

std::string format_size(uint64_t bytes) {
  for (const Unit& unit : std::span(kSizeUnits).first(4)) {
    const double count = static_cast<double>(bytes) / static_cast<double>(unit.factor);
    if (count >= 1) return fmt::format("{:g} {}", std::round(count * 10) / 10, unit.name);
  }
  return fmt::format("{} B", bytes);
}

Millis parse_time(std::string_view text, std::string_view field, Millis now) {
  constexpr double kYear5138 = 1e11;  // Anything later was meant as milliseconds.
  constexpr double kYear1973 = 1e8;   // Anything earlier, but for 0, was meant as a span or a date.
  const auto seconds = parse_number<double>(text);
  if (seconds && *seconds > 0 && *seconds < kYear1973) {
    throw Error(Fault::Invalid,
                "{} is {}, which as Unix seconds is before 1974; give a duration with its unit, "
                "such as 15m, or a time such as 2027-01-02T15:04:05Z",
                field, quote(text));
  }
  if (seconds && *seconds >= 0 && *seconds < kYear5138) return std::llround(*seconds * kSecond);
  if (const auto ago = read_duration(text)) return now - *ago;
  if (const auto time = read_rfc3339(std::string(text))) return *time;
  throw Error(Fault::Invalid,
              "{} must be a time such as 2027-01-02T15:04:05Z, Unix seconds, or a duration back "
              "from now such as 15m; got {}",
              field, quote(text));
}

std::string format_time(Millis time) {
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(time / kSecond), time % kSecond);
}

std::string format_percent(double ratio) { return fmt::format("{:.3g}%", ratio * 100); }

}  // namespace bloomgauge
