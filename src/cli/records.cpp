#include "cli/records.h"

#include <exception>
#include <utility>

#include "base/error.h"

namespace bloomgauge {
namespace {

class WholeLines final : public RecordReader {
  void parse(KeyLines lines, Records& records) override {
    records.keys = std::move(lines.keys);
    records.texts.resize(records.keys.size());
    const char* end = lines.text.data() + lines.text.size();
    for (size_t i = records.keys.size(); i-- > 0; end = records.keys[i].data())
      records.texts[i] = {records.keys[i].data(), end};
  }
};

}  // namespace

void RecordReader::read(KeyFile& file, const Take& take) {
  file_ = &file;
  line_ = 1;
  while (auto lines = file.next()) {
    Records records;
    std::exception_ptr flaw;
    try {
      parse(std::move(*lines), records);
    } catch (const Error&) {
      flaw = std::current_exception();
    }
    take(records);
    if (flaw) std::rethrow_exception(flaw);
  }
  end_file();
}

void RecordReader::refuse(std::string_view flaw) const {
  throw Error(Fault::Invalid, "line {} of {} {}", line_, file_->subject(), flaw);
}

std::unique_ptr<RecordReader> whole_lines() { return std::make_unique<WholeLines>(); }

}  // namespace bloomgauge
