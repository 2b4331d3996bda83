#include "base/key_lines.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "server/gzip.h"
#include "support.h"

namespace bloomgauge {
namespace {

Strings streamed(std::string_view input, size_t step) {
  KeyLineStream stream("the input");
  Strings keys;
  while (!stream.has_ended()) {
    if (input.empty()) stream.finish();
    stream.feed(input.substr(0, step));
    input.remove_prefix(std::min(step, input.size()));
    while (const auto lines = stream.next(KeyLineStream::Wait::ForOneLine)) {
      EXPECT_LE(lines->text.size(), KeyLineStream::kPieceBytes);
      EXPECT_LE(lines->line_count(), KeyLineStream::kPieceLines);
      keys.insert(keys.end(), lines->keys.begin(), lines->keys.end());
    }
  }
  return keys;
}

TEST(KeyLines, AreTheSameHoweverTheyArrive) {
  const std::string input = "\xef\xbb\xbf[1]\r\n\na\rb \n\xef\xbb\xbfz\nlast\r";
  const Strings expected{"[1]", "a\rb ", "\xef\xbb\xbfz", "last"};
  const KeyLines whole = read_key_lines(input, "the input", [](size_t) {});
  EXPECT_EQ(Strings(whole.keys.begin(), whole.keys.end()), expected);
  for (size_t step = 1; step <= input.size(); ++step) {
    EXPECT_EQ(streamed(input, step), expected);
    EXPECT_EQ(streamed(gzip(input.substr(0, step)) + gzip(input.substr(step)), step), expected);
  }
}

TEST(KeyLines, AJsonDocumentIsRefusedHoweverItArrives) {
  for (const std::string_view input : {"[\n\"a\",\ntrue\n]\n", "{\"keys\":[1e3]}\n"}) {
    for (size_t step = 1; step <= input.size(); ++step) EXPECT_THROW(streamed(input, step), Error);
  }
}

TEST(KeyLines, GzipThatExpandsGreatlyComesInBoundedPieces) {
  std::string input;
  while (input.size() < 3 * KeyLineStream::kPieceBytes) input += "1234567\n";
  EXPECT_EQ(streamed(gzip(input), input.size()).size(), input.size() / 8);
}

}  // namespace
}  // namespace bloomgauge
