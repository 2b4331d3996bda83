#include "table/distinct_counter.h"

#include "support.h"

namespace bloomgauge {
namespace {

TEST(DistinctCounter, IsExactWhileSmallAndWithinTwoPercentToAHundredMillion) {
  DistinctCounter counter;
  for (uint64_t added = 0; added < 100'000'000;) {
    const std::vector<Hash> hashes = random_hashes(added, std::min<uint64_t>(added / 8 + 1, 65536));
    counter.add(hashes);
    counter.add(Hashes(hashes).first(1));
    added += hashes.size();
    const auto truth = static_cast<double>(added);
    ASSERT_NEAR(counter.estimate(), truth, added <= 3000 ? 0 : truth * 0.02);
    ASSERT_LE(counter.bytes(), 32 * kKiB);
  }
}

TEST(DistinctCounter, MergesToTheUnion) {
  for (const uint64_t left : {2U, 2000U, 20'000U, 70'000U, 400'000U}) {
    for (const uint64_t right : {2U, 2000U, 20'000U, 70'000U, 400'000U}) {
      DistinctCounter a;
      DistinctCounter b;
      a.add(random_hashes(0, left));
      b.add(random_hashes(left / 2, right));
      a.merge(b);
      const uint64_t keys = std::max(left, left / 2 + right);
      const auto truth = static_cast<double>(keys);
      EXPECT_NEAR(a.estimate(), truth, truth * 0.02) << left << " " << right;
    }
  }
}

}  // namespace
}  // namespace bloomgauge
