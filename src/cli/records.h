#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cli/key_file.h"

namespace bloomgauge {

/// A batch of records: lines, or rows of CSV.
struct Records {
  /// To be printed before them, whatever their keys.
  std::string header;
  /// Each as it was read, with its line end.
  std::vector<std::string_view> texts;
  BatchVector<std::string_view> keys;
  /// Holds the keys that are not part of their texts.
  std::deque<std::string> decoded_keys;
};

/// Finds the records of a run's files, and their keys.
class RecordReader {
 public:
  using Take = std::function<void(const Records&)>;

  virtual ~RecordReader() = default;

  /// Reads a file of KeyLineStream::Content::AnyText to its end. A bad record throws, naming the
  /// file and the line, once `take` has had all before it.
  void read(KeyFile& file, const Take& take);

 protected:
  /// Appends the records that these lines complete, and keeps `line_` up to date.
  virtual void parse(KeyLines lines, Records& records) = 0;
  virtual void end_file() {}

  /// Throws "line N of FILE" followed by `flaw`.
  [[noreturn]] void refuse(std::string_view flaw) const;

  const KeyFile* file_ = nullptr;
  /// The line that the record being parsed starts on.
  uint64_t line_ = 1;
};

std::unique_ptr<RecordReader> whole_lines();
/// `field` is a name, or a JSON pointer if it starts with a slash.
std::unique_ptr<RecordReader> json_lines(const std::string& field);
/// Without a `column`, the whole row is the key.
std::unique_ptr<RecordReader> csv_rows(const std::string& column);

}  // namespace bloomgauge
