#include "base/text.h"

#include "support.h"

namespace bloomgauge {
namespace {

using namespace std::string_literals;

TEST(Base64, RoundTripsEveryLengthWithOrWithoutPadding) {
  std::string bytes;
  for (int i = 0; i < 20; ++i, bytes += static_cast<char>(250 + i)) {
    const std::string text = to_base64(bytes);
    EXPECT_EQ(from_base64(text), bytes);
    EXPECT_EQ(from_base64(text.substr(0, text.find('='))), bytes);
  }
  EXPECT_EQ(to_base64("a"), "YQ==");
}

TEST(Base64, RefusesWhatItWouldMisread) {
  for (const char* text : {"Y", "YQ=a", " YQ==", "YQ==\n", "a-b_", "YQ==YQ=="}) {
    EXPECT_EQ(from_base64(text), std::nullopt) << text;
  }
}

TEST(PercentDecode, KeepsEveryByte) {
  EXPECT_EQ(percent_decode("a%2Fb+%00%25%ff", false), "a/b+\0%\xff"s);
  EXPECT_EQ(percent_decode("a+b%2B", true), "a b+");
  for (const char* text : {"%", "%4", "%u0041", "%-1", "%zz"}) {
    EXPECT_TRUE(mentions(refusal(Fault::Invalid, [&] { percent_decode(text, false); }), "%25"));
  }
}

TEST(JsonString, EscapesQuotesAndControls) {
  std::string out;
  append_json_string(out, "a\"\\\n\0\x1f\xc3\xa9"s);
  EXPECT_EQ(out, "\"a\\\"\\\\\\n\\u0000\\u001f\xc3\xa9\"");
}

TEST(Quote, GivesOneShortLineOfUtf8) {
  const std::string text = quote("a\n\xff" + std::string(1000, 'x'));
  EXPECT_TRUE(is_utf8(text));
  EXPECT_EQ(text.find('\n'), std::string::npos);
  EXPECT_LT(text.size(), 200U);
}

TEST(Lines, AreSplitAsTakeUntilWouldAtAnyLength) {
  uint64_t dice = 1;
  for (size_t size = 0; size < 20000; size += 1 + size / 300) {
    std::string text;
    while (text.size() < size)
      text += "\n\rabcdefgh"[reduce(dice = scramble(dice + kGoldenRatio), size % 9 + 2)];
    BatchVector<std::string_view> expected;
    for (std::string_view rest = text; !rest.empty();) expected.push_back(take_until(rest, '\n'));
    if (text.empty() || text.back() == '\n') expected.emplace_back("");
    ASSERT_EQ(split_at_line_feeds(text, expected.size() - 1), expected);
    ASSERT_EQ(count_byte(text, '\n'),
              static_cast<size_t>(std::count(text.begin(), text.end(), '\n')));
  }
}

TEST(Duration, ReadsAndWrites) {
  EXPECT_EQ(parse_duration("90s", "ttl"), 90 * kSecond);
  EXPECT_EQ(parse_duration("1h30m", "ttl"), 90 * kMinute);
  EXPECT_EQ(parse_duration("1.5 d", "ttl"), 36 * kHour);
  EXPECT_EQ(parse_duration("250ms", "ttl"), 250);
  EXPECT_EQ(format_duration(90 * kSecond), "90s");
  EXPECT_EQ(format_duration(7 * kDay), "7d");
  for (const char* text : {"", "60", "0s", "-1s", "1M", "1y", "1e3s", "s", "1,5h", "9999d"}) {
    EXPECT_TRUE(mentions(refusal(Fault::Invalid, [&] { parse_duration(text, "ttl"); }), "ttl"));
  }
}

TEST(Size, ReadsBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_size("4096", "size"), 4096U);
  EXPECT_EQ(parse_size("64M", "size"), 64 * kMiB);
  EXPECT_EQ(parse_size("1.5 GiB", "size"), 1536 * kMiB);
  EXPECT_EQ(parse_size("2gb", "size"), 2'000'000'000U);
  for (const char* text : {"", "0", "-1", "1X", "1G1", "75%", "99999999999T"}) {
    EXPECT_TRUE(mentions(refusal(Fault::Invalid, [&] { parse_size(text, "size"); }), "512MiB"));
  }
}

TEST(Time, ReadsEachForm) {
  constexpr Millis kMoment = 1'798'902'245'000;
  EXPECT_EQ(format_time(kMoment + 7), "2027-01-02T15:04:05.007Z");
  EXPECT_EQ(parse_time("2027-01-02T15:04:05.007Z", "since", 0), kMoment + 7);
  EXPECT_EQ(parse_time("2027-01-02T16:04:05+01:00", "since", 0), kMoment);
  EXPECT_EQ(parse_time("2027-01-02T16:04:05 01:00", "since", 0), kMoment);
  EXPECT_EQ(parse_time("1798902245", "since", 0), kMoment);
  EXPECT_EQ(parse_time("15m", "since", kMoment), kMoment - 15 * kMinute);
  EXPECT_EQ(parse_time("0", "since", kMoment), 0);
  for (const char* text : {"15", "0.5", "86400", "2027", "20270102"}) {
    EXPECT_TRUE(mentions(refusal(Fault::Invalid, [&] { parse_time(text, "since", 0); }), "unit"));
  }
  for (const char* text : {"2027-01-02T15:04:05", "1798902245000", "yesterday", "01/02/2027"}) {
    EXPECT_TRUE(mentions(refusal(Fault::Invalid, [&] { parse_time(text, "since", 0); }), "since"));
  }
}

}  // namespace
}  // namespace bloomgauge
