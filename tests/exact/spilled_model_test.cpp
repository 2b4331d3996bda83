// Random steps on exact filters that have spilled, against a model of each key.

#include <algorithm>
#include <random>

#include "support.h"

namespace bloomgauge {
namespace {

constexpr uint64_t kKeys = 10'000;

struct Case {
  const char* name;
  WhenFull when_full = WhenFull::Grow;
  Millis window = 0;
  Rig::Storage storage = Rig::Storage::Disk;
};

class SpilledModel : public testing::TestWithParam<Case> {
 protected:
  void run(uint64_t seed) {
    random_.seed(seed);
    settings_ = {.capacity = 5000,
                 .fp_rate = kLowestFpRate,
                 .kind = Kind::Exact,
                 .when_full = GetParam().when_full,
                 .window = GetParam().window};
    held_.assign(kKeys, std::nullopt);
    crowd_out_large_tables();
    rig_.filter(settings_);
    add_keys(0, 4500);
    EXPECT_GT(wait_for_runs(), 0U);
    for (int step = 0; step < 60 && !HasFailure(); ++step) {
      SCOPED_TRACE(fmt::format("seed {} step {}", seed, step));
      take_step();
      if (step % 3 == 2) verify();
    }
  }

 private:
  struct LastAdd {
    Millis time;
    uint64_t turn;
  };

  uint64_t below(uint64_t limit) { return random_() % limit; }

  /// With the shared memory taken, a filter spills every 2,048 keys.
  void crowd_out_large_tables() {
    Budget& shared = rig_.spill().recent_keys();
    crowd_.emplace(shared).settle(shared.limit());
  }

  uint64_t wait_for_runs() {
    rig_.spill().workers().wait_until_idle();
    return rig_.filter()->status().m.value_or(0);
  }

  void take_step() {
    const uint64_t dice = below(100);
    const bool is_stored = GetParam().storage == Rig::Storage::Disk;
    if (dice < 55) return change_keys();
    if (dice < 70) return rig_.clock.advance(static_cast<Millis>(below(20 * kSecond)));
    if (dice < 75) return raise_capacity();
    if (dice < 81) return export_and_import();
    if (dice < 85) return merge();
    if (dice < 89 || !is_stored) return rig_.catalog->maintain();
    if (dice < 95) rig_.disk->compact_all();
    if (dice >= 92) restart();
  }

  void change_keys() {
    const uint64_t count = 1 + below(below(3) == 0 ? 10 : 3000);
    const uint64_t start = below(kKeys - count);
    if (below(3) == 0) return remove_keys(start, count);
    add_keys(start, count);
  }

  Strings keys(uint64_t start, uint64_t count) const {
    const auto part = std::span(keys_).subspan(start, count);
    return {part.begin(), part.end()};
  }

  /// Whether the filter may refuse the action for lack of capacity, and did.
  bool is_rejected(const std::function<void()>& action) const {
    try {
      action();
      return false;
    } catch (const Error& error) {
      EXPECT_EQ(settings_.when_full, WhenFull::Reject) << error.what();
      EXPECT_TRUE(mentions(error.what(), "capacity"));
      return true;
    }
  }

  void add_keys(uint64_t start, uint64_t count) {
    Answers seen;
    if (is_rejected([&] { seen = add(*rig_.filter(), keys(start, count)); })) return;
    for (uint64_t i = 0; i < count; ++i) {
      ASSERT_TRUE(is_right(start + i, seen[i])) << start + i;
      held_[start + i] = LastAdd{rig_.clock.now(), ++turn_};
    }
  }

  void remove_keys(uint64_t start, uint64_t count) {
    const Answers removed = remove(*rig_.filter(), keys(start, count));
    for (uint64_t i = 0; i < count; ++i) {
      ASSERT_TRUE(is_right(start + i, removed[i])) << start + i;
      held_[start + i].reset();
    }
  }

  void raise_capacity() {
    settings_.capacity += below(1000);
    patch(*rig_.filter(), [&](Settings& settings) { settings.capacity = settings_.capacity; });
  }

  void export_and_import() {
    const std::string bytes = export_bytes(rig_.filter(), [&] { change_keys(); });
    const Answers before = check(*rig_.filter(), keys_);
    rig_.catalog->import(rig_.load(bytes));
    EXPECT_TRUE(check(*rig_.filter(), keys_) == before);
  }

  void merge() {
    if (settings_.ages_out() || settings_.when_full == WhenFull::Reject) return;
    const uint64_t start = below(kKeys - 3000);
    const auto other = rig_.catalog->create("other", settings_, IfPresent::Reset).holder;
    add(*other, keys(start, 3000));
    rig_.catalog->merge(rig_.load(export_bytes(other)));
    for (uint64_t i = 0; i < 3000; ++i) held_[start + i] = LastAdd{rig_.clock.now(), ++turn_};
  }

  void restart() {
    const Answers before = check(*rig_.filter(), keys_);
    crowd_.reset();
    rig_.restart();
    crowd_out_large_tables();
    EXPECT_TRUE(check(*rig_.filter(), keys_) == before);
  }

  bool is_right(uint64_t key, uint8_t seen) const {
    const std::optional<LastAdd>& last = held_[key];
    if (!last) return seen == 0;
    const Millis overdue =
        settings_.window == 0 ? -1 : rig_.clock.now() - last->time - settings_.window;
    if (seen != 0) return overdue <= std::max(settings_.window / 20, kSecond);
    return overdue >= 0 || (settings_.when_full == WhenFull::Rotate && turn_ - last->turn >= 5000);
  }

  void verify() {
    const Answers seen = check(*rig_.filter(), keys_);
    for (uint64_t key = 0; key < kKeys; ++key) ASSERT_TRUE(is_right(key, seen[key])) << key;
    const Status status = rig_.filter()->status();
    EXPECT_EQ(status.n, count_seen(seen));
    if (settings_.when_full == WhenFull::Reject && settings_.window == 0) {
      EXPECT_LE(status.n, settings_.capacity);
    }
  }

  Rig rig_{GetParam().storage};
  std::optional<Reservation> crowd_;
  std::mt19937_64 random_;
  Settings settings_;
  const Strings keys_ = numbered("key", 0, kKeys);
  std::vector<std::optional<LastAdd>> held_;
  uint64_t turn_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Exact, SpilledModel,
                         testing::Values(Case{"grow"},
                                         Case{"in_memory", WhenFull::Grow, 0, Rig::Storage::None},
                                         Case{"rotate", WhenFull::Rotate},
                                         Case{"reject", WhenFull::Reject},
                                         Case{"grow_window", WhenFull::Grow, kMinute},
                                         Case{"rotate_window", WhenFull::Rotate, kMinute},
                                         Case{"reject_window", WhenFull::Reject, kMinute}),
                         [](const auto& test) { return test.param.name; });

TEST_P(SpilledModel, IsNeverWrong) {
  for (uint64_t seed = 0; seed * 6 < model_runs(); ++seed) run(seed);
}

}  // namespace
}  // namespace bloomgauge
