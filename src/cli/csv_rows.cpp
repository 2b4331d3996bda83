// Rows are printed byte for byte, so they are found here. CSV libraries give only their cells.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "cli/records.h"

namespace bloomgauge {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
/// Past this, a quote that is still open is taken for a stray one.
constexpr size_t kLongestOpenRow = 64 * kMiB;

struct Row {
  /// With its line end.
  std::string_view text;
  /// With their quotes.
  std::vector<std::string_view> cells;
  bool has_text_after_quote = false;

  std::string_view without_line_end() const { return without_cr(text.substr(0, text.size() - 1)); }
};

/// Reads the row at the start of `text`, which ends in LF. Returns false if a quote is left open.
bool scan(std::string_view text, char separator, Row& row) {
  row.cells.clear();
  row.has_text_after_quote = false;
  for (size_t at = 0;; ++at) {
    const size_t start = at;
    for (; text[at] == '"'; ++at) {  // A doubled quote closes the cell and opens it again.
      at = text.find('"', at + 1);
      if (at == kNowhere) return false;
    }
    const size_t quoted = at - start;
    while (text[at] != separator && text[at] != '\n') ++at;
    const std::string_view cell = text.substr(start, at - start);
    row.has_text_after_quote |= quoted != 0 && !trim(cell.substr(quoted)).empty();
    row.cells.push_back(quoted != 0        ? cell.substr(0, quoted)
                        : text[at] == '\n' ? without_cr(cell)
                                           : cell);
    if (text[at] == '\n') {
      row.text = text.substr(0, at + 1);
      return true;
    }
  }
}

/// Without its quotes, and with LF for a CRLF inside them.
std::string value_of(std::string_view cell) {
  if (!cell.starts_with('"')) return std::string(cell);
  std::string value;
  for (size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"' || cell.substr(at).starts_with("\r\n")) ++at;
    value += cell[at];
  }
  return value;
}

bool is_empty(std::string_view cell) { return trim(cell).empty() || cell == R"("")"; }

std::vector<std::string> names_in(const Row& header) {
  std::vector<std::string> names;
  names.reserve(header.cells.size());
  for (const std::string_view cell : header.cells) names.emplace_back(trim(value_of(cell)));
  return names;
}

/// The places of the columns with that name, or if there are none, with that name in another case.
std::vector<size_t> places_of(std::string_view column, const std::vector<std::string>& names) {
  const bool is_spelled_so = std::ranges::find(names, column) != names.end();
  std::vector<size_t> places;
  for (size_t place = 0; place < names.size() && !column.empty(); ++place) {
    if (is_spelled_so ? names[place] == column : equals_ignoring_case(names[place], column))
      places.push_back(place);
  }
  return places;
}

class CsvRows final : public RecordReader {
 public:
  explicit CsvRows(std::string column) : column_(std::move(column)) {}

 private:
  void parse(KeyLines lines, Records& records) override {
    std::string_view rest = lines.text;
    if (!open_row_.empty()) rest = joined_ = std::move(open_row_.append(rest));
    for (; !rest.empty(); rest.remove_prefix(row_.text.size())) {
      if (names_.empty()) separator_ = separator_of(rest);
      if (!scan(rest, separator_, row_)) break;
      if (!std::ranges::all_of(row_.cells, is_empty)) {
        has_read_header_ ? take_row(records) : take_header(records);
      }
      line_ += count_byte(row_.text, '\n');
    }
    open_row_ = rest;
    if (open_row_.size() > kLongestOpenRow) refuse_stray_quote();
  }

  void end_file() override {
    if (!open_row_.empty()) refuse_stray_quote();
    has_read_header_ = false;
  }

  /// Of those that spreadsheets write, the one that gives the header the column, and otherwise the
  /// most columns.
  char separator_of(std::string_view header) const {
    char best = ',';
    std::pair<bool, size_t> best_merit;
    for (const char separator : {',', ';', '\t', '|'}) {
      Row row;
      if (!scan(header, separator, row) || row.has_text_after_quote) continue;
      const std::pair merit(!places_of(column_, names_in(row)).empty(), row.cells.size());
      if (merit <= best_merit) continue;
      best = separator;
      best_merit = merit;
    }
    return best;
  }

  void take_header(Records& records) {
    has_read_header_ = true;
    if (!names_.empty()) {
      if (names_in(row_) == names_) return;
      refuse(fmt::format("is not the first file's header, {}; give every file the same columns",
                         quote(header_)));
    }
    names_ = names_in(row_);
    header_ = row_.without_line_end();
    const std::vector<size_t> places = places_of(column_, names_);
    if (!column_.empty() && places.empty()) {
      refuse(fmt::format(
          "is the header, {}, and has no column {}; give one of its names, or if the header comes "
          "later, drop the lines above it with tail -n +N",
          quote(header_), quote(column_)));
    }
    if (places.size() > 1)
      refuse(
          fmt::format("has {} columns named {}; rename the others", places.size(), quote(column_)));
    if (!places.empty()) place_ = places.front();
    // Excel needs the mark to read the output as UTF-8.
    records.header.append(file_->had_bom() ? kBom : "").append(row_.text);
  }

  void take_row(Records& records) {
    if (row_.has_text_after_quote) refuse_stray_quote();
    std::string_view key = row_.without_line_end();
    // Joining files leaves their headers inside.
    if (key.substr(key.starts_with(kBom) ? kBom.size() : 0) == header_) return;
    if (!column_.empty()) {
      key = key_cell();
      if (key.starts_with('"')) key = records.decoded_keys.emplace_back(value_of(key));
    }
    records.keys.push_back(key);
    records.texts.push_back(row_.text);
  }

  std::string_view key_cell() const {
    const std::vector<std::string_view>& cells = row_.cells;
    for (size_t extra = names_.size(); extra < cells.size(); ++extra) {
      if (is_empty(cells[extra])) continue;
      refuse(
          fmt::format("has {} cells, and the header has {}; put quotes round a cell that holds {}",
                      cells.size(), names_.size(), quote({&separator_, 1})));
    }
    if (place_ >= cells.size() || is_empty(cells[place_])) {
      refuse(fmt::format("has no value in column {}; fill it in, or leave such rows out first",
                         quote(column_)));
    }
    return cells[place_];
  }

  [[noreturn]] void refuse_stray_quote() const {
    refuse(
        R"(opens a quote that does not close at the end of a cell; inside quotes, write " as "")");
  }

  const std::string column_;
  /// These four come from the first file's header.
  std::string header_;
  std::vector<std::string> names_;
  char separator_ = ',';
  size_t place_ = 0;

  bool has_read_header_ = false;
  Row row_;
  /// The start of a row whose quote is still open, and then that with the lines that follow it.
  std::string open_row_;
  std::string joined_;
};

}  // namespace

std::unique_ptr<RecordReader> csv_rows(const std::string& column) {
  return std::make_unique<CsvRows>(column);
}

}  // namespace bloomgauge
