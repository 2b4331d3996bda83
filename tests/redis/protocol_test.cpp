#include "redis/client/protocol.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace bloomgauge::redis {
namespace {

TEST(ReplyReader, BuildsNestedRepliesFromAnyPieces) {
  const std::string_view bytes = "*3\r\n*2\r\n:-7\r\n$-1\r\n*0\r\n$2\r\n\r\n\r\n-ERR no\r\n";
  for (size_t piece = 1; piece <= bytes.size(); ++piece) {
    ReplyReader reader;
    std::vector<Reply> replies;
    for (size_t at = 0; at < bytes.size(); at += piece) {
      reader.feed(bytes.substr(at, piece));
      while (auto reply = reader.next()) replies.push_back(std::move(*reply));
    }
    ASSERT_EQ(replies.size(), 2);
    EXPECT_EQ(replies[0].at(0).at(0).integer, -7);
    EXPECT_TRUE(replies[0].at(0).at(1).is_nil());
    EXPECT_EQ(replies[0].at(1).kind, Reply::Kind::Array);
    EXPECT_EQ(replies[0].at(2).text, "\r\n");
    EXPECT_TRUE(replies[1].is_error("ERR"));
    EXPECT_TRUE(replies[1].items.empty());
  }
}

TEST(ReplyReader, RefusesAnotherProtocolAndEndlessNesting) {
  std::string nested;
  for (int i = 0; i < 100; ++i) nested += "*1\r\n";
  for (const std::string& bytes : {std::string("HTTP/1.1 400 Bad Request\r\n"), nested}) {
    ReplyReader reader;
    reader.feed(bytes);
    EXPECT_THROW(reader.next(), Error);
  }
}

}  // namespace
}  // namespace bloomgauge::redis
