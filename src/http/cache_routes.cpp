#include "base/text.h"
#include "http/batch.h"
#include "http/commands.h"
#include "http/routes.h"

namespace bloomgauge::routes {
namespace {

constexpr std::string_view kOk = R"({"result":"OK"})";

/// A reply grows by doubling and is copied to be sent, and escapes lengthen a value.
constexpr uint64_t kValueCopies = 4;

void append_lookup(std::string& out, Outcome outcome, std::string_view value, Allowance& memory) {
  if (outcome != Outcome::Hit) {
    out += outcome == Outcome::BloomMiss ? R"({"result":"BLOOM_MISS"})"
                                         : R"({"result":"MISS_BLOOM_FP"})";
    return;
  }
  memory.charge(value.size() * kValueCopies);
  if (is_plain_ascii(value)) {
    out.append(R"({"result":"HIT","value":")").append(value).append("\"}");
  } else if (is_utf8(value)) {
    memory.charge(json_escape_bytes(value) * kValueCopies);
    append_json_string(out.append(R"({"result":"HIT","value":)"), value);
    out += '}';
  } else {
    out.append(R"({"result":"HIT","value_base64":")").append(to_base64(value)).append("\"}");
  }
}

std::string end_results(std::string out) {
  if (out.ends_with(',')) out.pop_back();
  out += "]}\n";
  return out;
}

Reply all_ok(size_t count) {
  std::string out = R"({"results":[)";
  out.reserve(count * (kOk.size() + 1) + 16);
  for (size_t i = 0; i < count; ++i) out.append(kOk) += ',';
  return {.body = end_results(std::move(out))};
}

Reply one_ok() { return {.body = std::string(kOk) + '\n'}; }

}  // namespace

Reply get(const Call& call) {
  const auto cache = call.resource<Cache>();
  const KeyBatch batch(call.body, call.head.content_type, call.memory);
  std::string out = R"({"results":[)";
  out.reserve(batch.keys().size() * 32);
  cache->get(batch.keys(), [&](Outcome outcome, std::string_view value) {
    append_lookup(out, outcome, value, call.memory);
    out += ',';
  });
  return {.body = end_results(std::move(out))};
}

Reply put(const Call& call) {
  const auto cache = call.resource<Cache>();
  const PutBatch batch(call.body, call.memory);
  cache->put(batch.puts());
  return all_ok(batch.puts().size());
}

Reply invalidate(const Call& call) {
  const auto cache = call.resource<Cache>();
  call.memory.charge(call.body.size() * 2);
  const KeyBatch batch(call.body, call.head.content_type, call.memory);
  cache->invalidate(batch.keys());
  return all_ok(batch.keys().size());
}

Reply get_one(const Call& call) {
  const bool raw = call.query.flag("raw");
  const std::string_view key = call.key;
  Reply reply;
  call.resource<Cache>()->get({&key, 1}, [&](Outcome outcome, std::string_view value) {
    if (!raw) {
      reply.body.reserve(std::min<size_t>(value.size(), kKiB) + 32);
      append_lookup(reply.body, outcome, value, call.memory);
      reply.body += '\n';
    } else if (outcome != Outcome::Hit) {
      reply = {.status = 204, .content_type = ""};
    } else {
      call.memory.charge(value.size() * 2);
      // A value is someone's bytes. No browser may take it for a page or a script of this origin.
      reply = {.content_type = "application/octet-stream",
               .body = std::string(value),
               .headers = {{"X-Content-Type-Options", "nosniff"},
                           {"Content-Security-Policy", "sandbox; default-src 'none'"},
                           {"Cross-Origin-Resource-Policy", "same-origin"}}};
    }
  });
  return reply;
}

Reply put_one(const Call& call) {
  const auto cache = call.resource<Cache>();
  require_value_size(call.body.size());
  call.memory.charge(call.body.size() * 2);
  const auto ttl = call.query.get("ttl");
  const Put entry{call.key, call.body, ttl ? parse_duration(*ttl, "ttl") : 0};
  cache->put({&entry, 1});
  return one_ok();
}

Reply invalidate_one(const Call& call) {
  const std::string_view key = call.key;
  call.resource<Cache>()->invalidate({&key, 1});
  return one_ok();
}

Reply rebuild(const Call& call) {
  return {.body = fmt::format("{{\"result\":\"OK\",\"rebuilt\":{}}}\n",
                              call.resource<Cache>()->rebuild())};
}

Reply fill(const Call& call) {
  return {.body = fmt::format("{{\"fill\":{}}}\n", call.resource()->status().fill.value_or(0))};
}

Reply stats(const Call& call) {
  const CacheStats counts = call.resource()->status().cache.value_or(Status::Contents()).stats;
  return {.body = fmt::format("{{\"hits\":{},\"bloom_misses\":{},\"misses\":{},\"bloom_fp\":{}}}\n",
                              counts.hits, counts.bloom_misses, counts.misses, counts.misses)};
}

Reply commands(const Call& call) {
  call.memory.charge(call.body.size());
  return {.content_type = kText,
          .body = run_commands(call.backend.registry, call.name,
                               lines_of(call.body, call.head.content_type), call.memory),
          .headers = {{"X-Content-Type-Options", "nosniff"}}};
}

}  // namespace bloomgauge::routes
