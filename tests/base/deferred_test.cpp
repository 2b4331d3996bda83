#include "base/deferred.h"

#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <thread>

namespace bloomgauge {
namespace {

TEST(Deferred, ATaskWaitsForTheEndOfTheInnermostScopeOfItsThread) {
  std::string order;
  const auto defer = [&](char name) { Deferred::defer([&order, name] { order += name; }); };
  defer('a');
  {
    Deferred outer;
    const Deferred::Scope outer_scope(outer);
    defer('d');
    std::thread(defer, 'b').join();
    {
      Deferred inner;
      const Deferred::Scope inner_scope(inner);
      defer('c');
      EXPECT_EQ(order, "ab");
    }
    defer('e');
    EXPECT_EQ(order, "abc");
  }
  EXPECT_EQ(order, "abcde");
}

TEST(Deferred, AnotherThreadCanRunTheTasksEvenIfOneThrows) {
  int runs = 0;
  Deferred tasks;
  const Deferred::Scope scope(tasks);
  Deferred::defer([] { throw std::runtime_error("failed"); });
  Deferred::defer([&] { ++runs; });
  EXPECT_FALSE(tasks.is_empty());
  std::thread([&] { tasks.run(); }).join();
  EXPECT_TRUE(tasks.is_empty());
  tasks.run();
  EXPECT_EQ(runs, 1);
}

}  // namespace
}  // namespace bloomgauge
