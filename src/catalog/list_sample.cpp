#include "catalog/list_sample.h"

#include <set>

#include "base/text.h"
#include "catalog/filter_operations.h"

namespace bloomgauge {
namespace {

constexpr size_t kSampledLines = 500;
constexpr size_t kLongestSampledLine = 500;
constexpr size_t kColumnsTried = 8;
/// A filter with false positives could pass fewer keys than this by chance.
constexpr size_t kFewestMissing = 5;

/// Counts the keys that are proven never to have been added. Nothing is logged.
class CountMissing final : public BatchOperation {
 public:
  static size_t run_on(Holder& filter, Keys keys) {
    CountMissing operation(keys);
    filter.run(operation);
    return operation.missing_;
  }

  bool step(Structure& structure, const Effects& /*effects*/) override {
    const auto& filter = dynamic_cast<const Filter&>(structure);
    if (waits_for_disk(filter)) return false;
    const Findings found = filter.check(hashes(filter.hashing()).all());
    missing_ = static_cast<size_t>(std::ranges::count(found.seen, 0)) +
               found.judgement.evidence.false_positives.size();
    return true;
  }

 private:
  explicit CountMissing(Keys keys) : BatchOperation(Role::Read, {.keys = keys}) {}

  size_t missing_ = 0;
};

/// Without its quotes and spaces. Empty if the line has too few.
std::string_view column_of(std::string_view line, size_t column) {
  constexpr std::string_view kSeparators = ",;\t|";
  for (; column > 0; --column)
    line.remove_prefix(std::min(line.size() - 1, line.find_first_of(kSeparators)) + 1);
  std::string_view field = trim(line.substr(0, line.find_first_of(kSeparators)));
  if (field.size() >= 2 && field.starts_with('"') && field.ends_with('"'))
    field = field.substr(1, field.size() - 2);
  return field;
}

}  // namespace

void ListSample::add(Keys lines) {
  for (const std::string_view line : lines) {
    if (lines_.size() == kSampledLines) return;
    if (line.size() <= kLongestSampledLine) lines_.emplace_back(line);
  }
}

void ListSample::require_bare_keys(Holder& filter, std::string_view way_out) const {
  for (size_t column = 0; column < kColumnsTried; ++column) {
    std::set<std::string_view> distinct;
    std::vector<std::string_view> lines;
    std::vector<std::string_view> fields;
    for (const std::string& line : lines_) {
      const std::string_view field = column_of(line, column);
      if (field.empty() || field == line || !distinct.insert(field).second) continue;
      lines.push_back(line);
      fields.push_back(field);
    }
    if (lines.size() < kFewestMissing) continue;
    const size_t missing = CountMissing::run_on(filter, lines);
    if (missing < kFewestMissing || 4 * CountMissing::run_on(filter, fields) >= missing) continue;
    throw Error(Fault::Invalid,
                "the upload has lines such as {}, but filter {} holds keys such as {}; send one "
                "bare key a line{}",
                quote(lines.back()), filter.name(), quote(fields.back()), way_out);
  }
}

}  // namespace bloomgauge
