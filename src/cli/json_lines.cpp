#include <simdjson.h>

#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "cli/records.h"

namespace bloomgauge {
namespace {

class JsonLines final : public RecordReader {
 public:
  explicit JsonLines(std::string field) : field_(std::move(field)) {}

 private:
  void parse(KeyLines lines, Records& records) override {
    for (const std::string_view line : lines.keys) {
      const size_t line_end = line.data()[line.size()] == '\r' ? 2 : 1;
      // Joining files leaves byte-order marks inside.
      const std::string_view json = trim(line.substr(line.starts_with(kBom) ? kBom.size() : 0));
      if (!json.empty()) {
        records.keys.emplace_back(records.decoded_keys.emplace_back(key_of(json)));
        records.texts.emplace_back(line.data(), line.size() + line_end);
      }
      ++line_;
    }
  }

  /// A string is its text, so that 7 and "7" are one key, as they are for a server.
  std::string key_of(std::string_view json) {
    simdjson::dom::element root;
    if (const auto error = parser_.parse(json.data(), json.size()).get(root);
        error != simdjson::SUCCESS)
      refuse(why_not_json(json, error));
    const auto found = field_.starts_with('/') ? root.at_pointer(field_) : root.at_key(field_);
    if (found.error() != simdjson::SUCCESS)
      refuse(fmt::format("has no field {}; {}", quote(field_), advice_for(root)));
    const simdjson::dom::element value = found.value_unsafe();
    std::string_view text;
    const bool is_string = value.get(text) == simdjson::SUCCESS;
    if (value.is_null() || (is_string && text.empty())) {
      refuse(fmt::format("has no value in field {}; fill it in, or leave such lines out first",
                         quote(field_)));
    }
    return is_string ? std::string(text) : simdjson::minify(value);
  }

  static std::string_view why_not_json(std::string_view json, simdjson::error_code error) {
    if (error == simdjson::UTF8_ERROR)
      return "is not UTF-8; if Windows saved it, convert it with iconv -f WINDOWS-1252 -t UTF-8";
    if (!json.starts_with('{') && !json.starts_with('['))
      return "is not a JSON object; for a column of CSV, add --csv";
    if (error == simdjson::NUMBER_ERROR)
      return "has a number that is malformed or past 64 bits; put it in quotes";
    return "is not one whole JSON value; mend it, with null for any NaN or Infinity, or if values "
           "span lines, convert them with jq -c ., or an array with jq -c '.[]'";
  }

  std::string_view advice_for(simdjson::dom::element root) const {
    if (field_.starts_with('/')) return "check the pointer, or leave such lines out first";
    if (root.is_array()) return "it is an array, so convert it with jq -c '.[]'";
    return "name a nested one by its pointer, such as /user/id, or leave such lines out first";
  }

  const std::string field_;
  simdjson::dom::parser parser_;
};

}  // namespace

std::unique_ptr<RecordReader> json_lines(const std::string& field) {
  return std::make_unique<JsonLines>(field);
}

}  // namespace bloomgauge
