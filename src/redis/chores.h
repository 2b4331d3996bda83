#pragma once

#include <memory>
#include <vector>

#include "base/periodic.h"

namespace bloomgauge::redis {

/// Calls one method of many objects in turn, once an interval, for as long as each lives.
template <class Object>
class Chores {
 public:
  Chores(Millis interval, void (Object::*method)())
      : periodic_(interval, [this, method] { run(method); }) {}

  void add(const std::shared_ptr<Object>& object) {
    const std::lock_guard lock(mutex_);
    objects_.push_back(object);
  }

 private:
  void run(void (Object::*method)()) {
    std::unique_lock lock(mutex_);
    std::erase_if(objects_, [](const auto& object) { return object.expired(); });
    const auto objects = objects_;
    lock.unlock();
    for (const auto& object : objects) {
      if (const auto alive = object.lock()) (*alive.*method)();
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Object>> objects_;
  Periodic periodic_;
};

}  // namespace bloomgauge::redis
