// Random claims, completions, crashes and leaps of time on filters and caches, against a map.

#include <map>
#include <random>
#include <set>

#include "catalog/claim_operations.h"
#include "support.h"

namespace bloomgauge {
namespace {

class ClaimsModel : public testing::TestWithParam<std::pair<Type, Kind>> {
 protected:
  void run(uint64_t seed) {
    random_.seed(seed);
    const Settings settings{
        .type = type_, .capacity = 20, .fp_rate = 1e-9, .kind = GetParam().second};
    type_ == Type::Cache ? rig_.cache(settings) : rig_.filter(settings);
    leases_.clear();
    revoked_.clear();
    done_.clear();
    for (int step = 0; step < 400 && !HasFailure(); ++step) {
      SCOPED_TRACE(fmt::format("seed {} step {}", seed, step));
      take_step();
    }
  }

 private:
  struct Lease {
    uint64_t claimant;
    Millis ends_at;
  };

  uint64_t below(uint64_t limit) { return random_() % limit; }
  std::shared_ptr<Holder> holder() { return type_ == Type::Cache ? rig_.cache() : rig_.filter(); }

  /// Two to five different keys.
  Strings random_keys() {
    Strings keys;
    std::sample(all_keys_.begin(), all_keys_.end(), std::back_inserter(keys), 2 + below(4),
                random_);
    return keys;
  }

  /// A cache remembers a lease for a while after its end, and a filter does not.
  Lease* lease_on(const std::string& key) {
    const auto found = leases_.find(key);
    const Millis grace = type_ == Type::Cache ? Claims::kGrace : 0;
    return found != leases_.end() && found->second.ends_at + grace > rig_.clock.now()
               ? &found->second
               : nullptr;
  }
  bool is_running(const Lease* lease) const {
    return lease != nullptr && lease->ends_at > rig_.clock.now();
  }
  /// Forgets any revocation, and returns whether one was in force.
  bool take_revocation(const std::string& key, uint64_t claimant) {
    const auto taken = revoked_.extract({key, claimant});
    return taken && taken.mapped() > rig_.clock.now();
  }
  void revoke(const std::string& key, const Lease& lease, Millis grace) {
    Millis& until = revoked_[{key, lease.claimant}];
    until = std::max(until, lease.ends_at + grace);
  }

  void take_step() {
    const uint64_t dice = below(100);
    const uint64_t claimant = 1 + below(3);
    if (dice < 45) return claim(random_keys(), claimant);
    if (dice < 55) return release(random_keys(), claimant);
    if (dice < 65) return complete(claimant);
    if (dice < 70) return type_ == Type::Cache ? put_plainly(random_keys()) : complete(claimant);
    if (dice < 80) return forget(random_keys());
    if (dice < 92) {
      rig_.clock.advance(static_cast<Millis>(below(below(8) == 0 ? 2 * kHour : 20 * kSecond)));
      if (below(2) == 0) return;
      rig_.catalog->maintain();
      const auto running = std::ranges::count_if(
          leases_, [&](const auto& entry) { return is_running(&entry.second); });
      EXPECT_EQ(holder()->status().claims, static_cast<uint64_t>(running));
    } else if (dice < 96) {
      rig_.disk->compact_all();
    } else {
      rig_.restart();
    }
  }

  void claim(const Strings& keys, uint64_t claimant) {
    const auto length = static_cast<Millis>(1 + below(kMinute));
    const std::vector<std::string_view> views = views_of(keys);
    Claim operation({views}, claimant, length, nullptr);
    holder()->run(operation);
    for (size_t i = 0; i < keys.size(); ++i) {
      const bool is_done = done_.contains(keys[i]);
      const Lease* const old = lease_on(keys[i]);
      const bool is_busy = !is_done && is_running(old) && old->claimant != claimant;
      EXPECT_EQ(operation.answers()[i] != 0, is_done) << keys[i];
      EXPECT_EQ(operation.busy_for()[i], is_busy ? old->ends_at - rig_.clock.now() : 0) << keys[i];
      if (is_done || is_busy) continue;
      if (old != nullptr && old->claimant != claimant) revoke(keys[i], *old, Claims::kGrace);
      leases_[keys[i]] = {claimant, rig_.clock.now() + length};
      if (revoked_[{keys[i], claimant}] > rig_.clock.now())
        revoke(keys[i], leases_[keys[i]], Claims::kGrace);
    }
  }

  void release(const Strings& keys, uint64_t claimant) {
    const std::vector<std::string_view> views = views_of(keys);
    const bool drops_work = below(4) != 0;
    Release operation(views, claimant, drops_work);
    holder()->run(operation);
    for (size_t i = 0; i < keys.size(); ++i) {
      const Lease* const lease = lease_on(keys[i]);
      const bool is_own = lease != nullptr && lease->claimant == claimant;
      EXPECT_EQ(operation.answers()[i] != 0, is_own && is_running(lease)) << keys[i];
      if (is_own) leases_.erase(keys[i]);
      if (drops_work) take_revocation(keys[i], claimant);
    }
  }

  /// Mostly for keys that the claimant has had, since a put of any others is always refused.
  void complete(uint64_t claimant) {
    Strings keys;
    for (const auto& [key, lease] : leases_) {
      if (lease.claimant == claimant && keys.size() < 3) keys.push_back(key);
    }
    if (keys.size() < 2 || below(4) == 0) keys = random_keys();
    if (type_ == Type::Filter) {
      add(*holder(), {.keys = views_of(keys), .renews = false});
    } else if (!put_claimed(keys, claimant)) {
      return;
    }
    for (const std::string& key : keys) {
      leases_.erase(key);
      done_.insert(key);
    }
  }

  bool put_claimed(const Strings& keys, uint64_t claimant) {
    std::vector<Put> puts;
    bool is_allowed = true;
    bool is_repeat = true;
    for (const std::string& key : keys) {
      puts.push_back({key, "value"});
      const Lease* const lease = lease_on(key);
      const bool is_own = lease != nullptr && lease->claimant == claimant;
      const bool is_revoked = take_revocation(key, claimant);
      is_allowed = is_allowed && is_own && !is_revoked;
      is_repeat = is_repeat && done_.contains(key) && !is_revoked;
      if (is_own && is_revoked) leases_.erase(key);
    }
    PutAll operation(puts, claimant);
    holder()->run(operation);
    EXPECT_EQ(!operation.lost(), is_allowed || is_repeat);
    return is_allowed;
  }

  void put_plainly(const Strings& keys) {
    std::vector<Put> puts;
    for (const std::string& key : keys) {
      puts.push_back({key, "value"});
      if (const Lease* const lease = lease_on(key)) revoke(key, *lease, Claims::kGraceAfterPut);
      leases_.erase(key);
      done_.insert(key);
    }
    PutAll operation(puts);
    holder()->run(operation);
  }

  void forget(Strings keys) {
    if (type_ == Type::Cache) {
      invalidate(*holder(), keys);
      for (const std::string& key : keys) {
        if (const Lease* const lease = lease_on(key)) revoke(key, *lease, Claims::kGrace);
        leases_.erase(key);
      }
    } else if (can_remove(GetParam().second)) {
      std::erase_if(keys, [&](const std::string& key) { return !done_.contains(key); });
      remove(*holder(), keys);
    } else {
      return;
    }
    for (const std::string& key : keys) done_.erase(key);
  }

  const Type type_ = GetParam().first;
  Rig rig_{Rig::Storage::Disk};
  std::mt19937_64 random_;
  const Strings all_keys_ = numbered("key", 0, 60);
  std::map<std::string, Lease> leases_;
  /// When each revocation ends, by its key and claimant.
  std::map<std::pair<std::string, uint64_t>, Millis> revoked_;
  std::set<std::string> done_;
};

INSTANTIATE_TEST_SUITE_P(
    Engine, ClaimsModel,
    testing::Values(std::pair(Type::Filter, Kind::Bloom), std::pair(Type::Filter, Kind::Counting),
                    std::pair(Type::Filter, Kind::Cuckoo), std::pair(Type::Filter, Kind::Exact),
                    std::pair(Type::Cache, Kind::Bloom), std::pair(Type::Cache, Kind::Cuckoo)),
    [](const auto& test) {
      return fmt::format("{}_{}", name_of(test.param.first), name_of(test.param.second));
    });

TEST_P(ClaimsModel, GivesEachKeyToOneHolderAtATime) {
  for (uint64_t seed = 0; seed < model_runs(); ++seed) run(seed);
}

}  // namespace
}  // namespace bloomgauge
