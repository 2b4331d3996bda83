#include "base/text.h"
#include "http/batch.h"
#include "http/json.h"
#include "http/limits.h"
#include "http/routes.h"

namespace bloomgauge::routes {
namespace {

using Lookup = Answers (Filter::*)(const Batch&);

Answers look_up(const Call& call, Filter& filter, Lookup lookup, Keys keys) {
  constexpr size_t kLongestTraceparent = 256;
  const std::string_view context = call.query.get("context").value_or("");
  if (context.size() > limits::kContext || !is_utf8(context)) {
    throw Error(Fault::Invalid, "context must be UTF-8 text within the limit of {}",
                format_size(limits::kContext));
  }
  // With a context the skip log copies the keys' text, and the context once for every few keys.
  if (!context.empty())
    call.memory.charge(2 * (call.body.size() + keys.size() * (context.size() / 64 + 4)));
  return (filter.*lookup)({keys, context, call.head.traceparent.substr(0, kLongestTraceparent),
                           call.head.idempotency_key, !call.query.is("skip_log", "off")});
}

Reply look_up_batch(const Call& call, Lookup lookup) {
  const auto filter = call.resource<Filter>();
  const bool only_new = call.query.is("only", "new");
  if (only_new) call.memory.charge(call.body.size() * 3);
  const KeyBatch batch(call.body, call.head.content_type, call.memory);
  const Answers seen = look_up(call, *filter, lookup, batch.keys());
  return {.content_type = batch.reply_type(),
          .body = only_new ? batch.unseen_keys(seen) : batch.answers("seen", seen)};
}

Reply look_up_one(const Call& call, Lookup lookup) {
  const std::string_view key = call.key;
  const bool seen = look_up(call, *call.resource<Filter>(), lookup, {&key, 1}).front() != 0;
  return {.body = seen ? "{\"seen\":true}\n" : "{\"seen\":false}\n"};
}

}  // namespace

Reply add(const Call& call) { return look_up_batch(call, &Filter::add); }

Reply check(const Call& call) { return look_up_batch(call, &Filter::check); }

Reply add_one(const Call& call) { return look_up_one(call, &Filter::add); }

Reply check_one(const Call& call) { return look_up_one(call, &Filter::check); }

Reply remove(const Call& call) {
  const auto filter = call.resource<Filter>();
  const KeyBatch batch(call.body, call.head.content_type, call.memory);
  return {.content_type = batch.reply_type(),
          .body = batch.answers("removed",
                                filter->remove({.keys = batch.keys(),
                                                .idempotency_key = call.head.idempotency_key}))};
}

Reply remove_one(const Call& call) {
  const std::string_view key = call.key;
  const bool removed =
      call.resource<Filter>()
          ->remove({.keys = {&key, 1}, .idempotency_key = call.head.idempotency_key})
          .front() != 0;
  return {.body = fmt::format("{{\"removed\":{}}}\n", removed)};
}

Reply rotate(const Call& call) {
  const auto filter = call.resource<Filter>();
  const Rotation rotation = filter->rotate(parse_rotate_capacity(call.body));
  return {.body = rotation_text(rotation, filter->status())};
}

Reply skips(const Call& call) {
  about_to_block();
  const auto filter = call.resource();
  const Millis now = SystemClock().now();
  SkipQuery query{.filter = call.name};
  if (const auto key = call.query.get("key")) {
    require_key(*key, "key", 0);
    query.key = hash_key(*key, filter->seed());
  }
  if (const auto since = call.query.get("since")) query.since = parse_time(*since, "since", now);
  if (const auto until = call.query.get("until")) query.until = parse_time(*until, "until", now);
  if (const auto limit = call.query.get("limit")) {
    query.limit = parse_number<size_t>(*limit).value_or(0);
    if (query.limit < 1 || query.limit > limits::kSkips) {
      throw Error(Fault::Invalid, "limit must be a whole number from 1 to {}; got {}",
                  limits::kSkips, quote(*limit));
    }
  }
  call.memory.charge(SkipLog::kSearchBytes + query.limit * 2 * kKiB);
  const SkipLog::Found found = call.backend.skips.search(query);
  call.memory.charge(found.text_bytes * 8);
  return {.body = skips_text(found, call.backend.skips.status())};
}

}  // namespace bloomgauge::routes
