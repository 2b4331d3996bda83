#pragma once

#include <functional>

#include "redis/client.h"
#include "redis/definition.h"

namespace bloomgauge::redis {

/// Every key in the store starts with this.
constexpr std::string_view kKeyPrefix = "bloomgauge:";

/// The server or cluster that holds shared filters and caches: what the two have in common.
class Store {
 public:
  using KeyVisitor = std::function<void(std::span<const Reply> keys)>;

  Store(Url url, const Client::Options& options) : client_(std::move(url), options) {}

  Client& client() { return client_; }
  /// Throws unless every master answers.
  void ping();

  std::optional<Definition> read(const std::string& name);
  /// Writes `next` only if the store still holds `expected`.
  bool swap(const std::string& name, const std::optional<Definition>& expected,
            const Definition& next);

  /// Throws if the masters say that they have less memory left than this.
  void require_room(uint64_t bytes);

  /// Runs `work`, and throws if keys may have moved between servers meanwhile, or are moving.
  void while_keys_stay(const std::function<void()>& work);
  /// Visits the keys that match, some maybe twice. One that moves between servers may be missed.
  void scan(const std::string& pattern, const KeyVisitor& visit);
  void erase_all(const std::string& pattern);

 private:
  std::string layout();

  Client client_;
};

}  // namespace bloomgauge::redis
