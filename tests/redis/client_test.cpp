#include "redis/client/client.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>

#include "base/hash.h"
#include "base/units.h"
#include "redis/redis_server.h"

namespace bloomgauge::redis {
namespace {

Command increment(const std::string& key) { return Command::writing({"INCR", key}); }
Command get(const std::string& key) { return Command::idempotent({"GET", key}); }

std::future<Outcome> send(Client& client, std::vector<Command> commands,
                          std::optional<uint64_t> expected = {}) {
  auto promise = std::make_shared<std::promise<Outcome>>();
  client.send(
      std::move(commands), [promise](Outcome outcome) { promise->set_value(std::move(outcome)); },
      expected);
  return promise->get_future();
}

std::string failure_of(const Outcome& outcome) {
  return outcome.failure ? outcome.failure->what() : "";
}

uint64_t id_of(RedisServer& server) { return checksum(server.info("server", "run_id")); }

void wait_for_error(RedisServer& server, const std::string& code) {
  wait_until([&] { return !server.info("errorstats", "errorstat_" + code).empty(); });
}

class RedisClient : public testing::Test {
 protected:
  void SetUp() override {
    if (!RedisServer::program().empty()) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << "redis-server is not installed";
    GTEST_SKIP() << "redis-server is not installed";
  }

  const Client::Options patient_{.timeout = 30 * kSecond};
  const Client::Options hasty_{.timeout = 300};
};

/// Two masters. The first has every slot.
struct Cluster {
  Cluster() {
    source({"CLUSTER", "ADDSLOTSRANGE", "0", "16383"});
    source({"CLUSTER", "MEET", "127.0.0.1", target.port(), target.bus_port()});
    for (RedisServer* node : {&source, &target}) {
      wait_until([&] {
        return info_field((*node)({"CLUSTER", "INFO"}).text, "cluster_state") == "ok";
      });
    }
  }
  void begin_move() {
    target({"CLUSTER", "SETSLOT", slot, "IMPORTING", source({"CLUSTER", "MYID"}).text});
    source({"CLUSTER", "SETSLOT", slot, "MIGRATING", target({"CLUSTER", "MYID"}).text});
  }
  void migrate(const std::string& key) {
    source({"MIGRATE", "127.0.0.1", target.port(), key, "0", "30000"});
  }
  void end_move() {
    const Words command{"CLUSTER", "SETSLOT", slot, "NODE", target({"CLUSTER", "MYID"}).text};
    target(command);
    source(command);
  }

  RedisServer source{{"--cluster-enabled", "yes"}};
  RedisServer target{{"--cluster-enabled", "yes"}};
  const std::string slot = std::to_string(slot_of("a"));
};

TEST_F(RedisClient, GivesEachReplyAndNamesTheServer) {
  RedisServer server;
  Url url = server.url();
  url.endpoint.host = "localhost";
  Client client(url, patient_);
  const Outcome outcome =
      send(client, {increment("a"), Command::writing({"LPUSH", "a", "x"}), get("b"), get("a")})
          .get();
  ASSERT_EQ(outcome.replies.size(), 4) << failure_of(outcome);
  EXPECT_EQ(outcome.replies[0].integer, 1);
  EXPECT_TRUE(outcome.replies[1].is_error("WRONGTYPE"));
  EXPECT_TRUE(outcome.replies[2].is_nil());
  EXPECT_EQ(outcome.replies[3].text, "1");
  EXPECT_EQ(outcome.server, id_of(server));
  EXPECT_FALSE(send(client, {}).get().failure);
}

TEST_F(RedisClient, StartsItsThreadOnFirstUse) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = threads();
  Client client(Url{}, patient_);
  EXPECT_LE(threads(), before);
  std::promise<std::thread::id> id;
  client.send({}, [&](const Outcome&) { id.set_value(std::this_thread::get_id()); });
  EXPECT_NE(id.get_future().get(), std::this_thread::get_id());
}

TEST_F(RedisClient, SendsThatAreMadeTogetherShareAWrite) {
  RedisServer server;
  Client client(server.url(), patient_);
  send(client, {get("a")}).get();
  const int before = std::stoi(server.info("stats", "total_reads_processed"));
  std::atomic<int> done = 0;
  client.send({}, [&](const Outcome&) {
    for (int i = 0; i < 100; ++i) {
      client.send({increment("a")}, [&](const Outcome&) {
        client.send({increment("a")}, [&](const Outcome&) { ++done; });
      });
    }
  });
  wait_until([&] { return done == 100; });
  // One read for each hundred, and one for INFO.
  EXPECT_EQ(std::stoi(server.info("stats", "total_reads_processed")) - before, 3);
  EXPECT_EQ(client.run(get("a")).text, "200");
}

TEST_F(RedisClient, ManyThreadsGetTheirOwnReplies) {
  RedisServer server;
  Client client(server.url(), patient_);
  std::vector<std::jthread> threads;
  for (const std::string key : {"a", "b", "c", "d"}) {
    threads.emplace_back([&client, key] {
      for (int i = 1; i < 400; i += 2) {
        ASSERT_EQ(send(client, {increment(key)}).get().replies.at(0).integer, i);
        ASSERT_EQ(client.run(increment(key)).integer, i + 1);
      }
    });
  }
}

TEST_F(RedisClient, CarriesBigValuesWhole) {
  RedisServer server;
  Client client(server.url(), patient_);
  std::string value(30 * kMiB, 'v');
  for (size_t i = 0; i < value.size(); i += 997) value[i] = static_cast<char>(i);
  const std::vector commands{Command::writing({"SET", "a", value}), get("a")};
  EXPECT_TRUE(client.run(commands).at(1).text == value);
}

TEST_F(RedisClient, ABlockingCallDoesNotHoldUpASend) {
  RedisServer server;
  Client client(server.url(), patient_);
  auto popped = std::async([&] { return client.run(Command::writing({"BLPOP", "list", "0"})); });
  wait_until([&] { return server.info("clients", "blocked_clients") == "1"; });
  EXPECT_FALSE(send(client, {Command::writing({"LPUSH", "list", "x"})}).get().failure);
  EXPECT_EQ(popped.get().at(1).text, "x");
}

TEST_F(RedisClient, RepeatsOnlyWhatIsRepeatable) {
  RedisServer server;
  Client client(server.url(), patient_);
  auto write = send(client, {increment("a"), Command::writing({"BLPOP", "{a}list", "0"})});
  auto read = send(client, {get("a")});
  wait_until([&] { return server.info("clients", "blocked_clients") == "1"; });
  server({"CLIENT", "KILL", "TYPE", "normal"});
  const Outcome lost = write.get();
  EXPECT_TRUE(failure_of(lost).ends_with("it closed the connection")) << failure_of(lost);
  EXPECT_TRUE(lost.replies.empty());
  EXPECT_EQ(read.get().replies.at(0).text, "1");
}

TEST_F(RedisClient, SendsNothingToAnUnexpectedServer) {
  RedisServer server;
  Client client(server.url(), patient_);
  const uint64_t first = id_of(server);
  EXPECT_EQ(send(client, {increment("a")}, first).get().replies.size(), 1);
  server.kill();
  EXPECT_TRUE(send(client, {get("a")}, first).get().failure);
  server.start();
  const Outcome outcome = send(client, {increment("a")}, first).get();
  EXPECT_TRUE(outcome.is_other_server);
  EXPECT_FALSE(outcome.failure);
  EXPECT_EQ(outcome.server, id_of(server));
  EXPECT_TRUE(server({"GET", "a"}).is_nil());
}

TEST_F(RedisClient, ASilentServerFailsItsSendsHoweverManyFollow) {
  RedisServer server;
  Client client(server.url(), hasty_);
  client.run(get("a"));
  send(client, {get("a")}).get();
  server.signal(SIGSTOP);
  auto first = send(client, {increment("a")});
  wait_until([&] {
    send(client, {get("a")});
    return first.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  EXPECT_TRUE(failure_of(first.get()).ends_with("did not answer within 300ms"));
  server.signal(SIGCONT);
  wait_until([&] { return !send(client, {get("a")}).get().failure; });
}

TEST_F(RedisClient, ItsEndFailsWhatIsUnderWay) {
  RedisServer server;
  std::future<Outcome> pending;
  {
    Client client(server.url(), patient_);
    pending = send(client, {Command::writing({"BLPOP", "list", "0"})});
    wait_until([&] { return server.info("clients", "blocked_clients") == "1"; });
  }
  EXPECT_EQ(failure_of(pending.get()), "bloomgauge is stopping");
}

TEST_F(RedisClient, SendsAScriptToTheMasterOfItsKey) {
  Cluster cluster;
  cluster.begin_move();
  cluster.end_move();
  Client client(cluster.source.url(), patient_);
  client.run(Command::script("return redis.call('SET', KEYS[1], ARGV[1])", {"a"}, {"value"}));
  EXPECT_EQ(cluster.target({"GET", "a"}).text, "value");
}

TEST_F(RedisClient, AWriteWaitsForAReplicaToBePromoted) {
  RedisServer server;
  const ReservedPort nowhere;
  Client client(server.url(), patient_);
  send(client, {increment("a")}).get();
  server({"REPLICAOF", "127.0.0.1", nowhere.text()});
  auto round = send(client, {increment("a"), get("a")});
  wait_for_error(server, "READONLY");
  server({"REPLICAOF", "NO", "ONE"});
  EXPECT_EQ(round.get().replies.at(1).text, "2");
}

TEST_F(RedisClient, AReaderLeavesADemotedMasterEvenIfDeniedRoleAndInfo) {
  for (const std::string rights : {"+@all", "-@dangerous"}) {
    RedisServer server;
    const ReservedPort nowhere;
    server({"ACL", "SETUSER", "me", "on", ">secret", "~*", "+@all", rights});
    Url url = server.url();
    url.user = "me";
    url.password = "secret";
    Client client(url, hasty_);
    const Outcome outcome = send(client, {get("a")}).get();
    EXPECT_EQ(failure_of(outcome), "");
    EXPECT_EQ(outcome.server, rights == "+@all" ? id_of(server) : 0);
    server({"REPLICAOF", "127.0.0.1", nowhere.text()});
    wait_until([&] {
      return failure_of(send(client, {get("a")}).get()).find("is a replica") != std::string::npos;
    });
  }
}

TEST_F(RedisClient, WaitsForAServerThatIsLoading) {
  RedisServer server(
      {"--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024"});
  server({"EVAL", "for i = 1, 500 do redis.call('SET', i, redis.sha1hex(i)) end", "0"});
  server({"SAVE"});
  Client client(server.url(), patient_);
  server.kill();
  auto restart = std::async([&] { server.start(); });
  wait_until([&] { return !send(client, {increment("a")}).get().failure; });
  restart.get();
  EXPECT_NE(server.info("errorstats", "errorstat_LOADING"), "");
  EXPECT_EQ(server({"GET", "a"}).text, "1");
}

TEST_F(RedisClient, FollowsAMovingSlotButNotToAnUnexpectedServer) {
  Cluster cluster;
  Client client(cluster.source.url(), patient_);
  const uint64_t source = id_of(cluster.source);
  const uint64_t target = id_of(cluster.target);
  const auto round = [&](std::optional<uint64_t> expected) {
    return send(client, {increment("a"), get("a")}, expected).get();
  };
  EXPECT_EQ(round(source).replies.at(1).text, "1");
  cluster.source({"SET", "{a}stays", "here"});
  cluster.begin_move();
  cluster.migrate("a");

  const Outcome asked = round(source);
  EXPECT_TRUE(asked.is_other_server);
  EXPECT_EQ(asked.server, target);
  EXPECT_EQ(round(target).replies.at(1).text, "2");
  EXPECT_EQ(round({}).server, target);
  const Outcome split = send(client, {increment("a"), get("{a}stays")}).get();
  EXPECT_EQ(split.replies.at(0).integer, 4);
  EXPECT_EQ(split.replies.at(1).text, "here");

  auto both = send(client, {Command::idempotent({"MGET", "a", "{a}stays"})});
  wait_for_error(cluster.source, "TRYAGAIN");
  cluster.migrate("{a}stays");
  EXPECT_EQ(both.get().replies.at(0).at(1).text, "here");

  cluster.end_move();
  EXPECT_TRUE(round(source).is_other_server);
  EXPECT_EQ(round(target).replies.at(1).text, "5");
  EXPECT_EQ(client.masters().size(), 2);

  cluster.source({"CLUSTER", "DELSLOTS", std::to_string(slot_of("b"))});
  auto unserved = send(client, {increment("b")});
  wait_for_error(cluster.source, "CLUSTERDOWN");
  cluster.source({"CLUSTER", "ADDSLOTS", std::to_string(slot_of("b"))});
  EXPECT_EQ(unserved.get().replies.at(0).integer, 1);
}

}  // namespace
}  // namespace bloomgauge::redis
