// Command scripts, on a real cache, against a map.

#include <map>

#include "base/text.h"
#include "exact/spill.h"
#include "fuzz.h"
#include "server/keys/commands.h"

namespace bloomgauge {
namespace {

std::string_view take_word(std::string_view& line) {
  line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  line.remove_prefix(std::min(line.size(), word.size() + 1));
  return word;
}

void follow(std::string_view line, std::string_view reply,
            std::map<std::string_view, std::string_view>& values) {
  const std::string_view verb = take_word(line);
  const std::string_view key = take_word(line);
  require(verb.empty() == reply.empty(), "only a blank line gets a blank reply");
  if (reply.starts_with("ERR ")) return;
  if (equals_ignoring_case(verb, "INIT")) values.clear();
  if (equals_ignoring_case(verb, "PUT_CACHE")) values[key] = line;
  if (equals_ignoring_case(verb, "INVALIDATE")) values.erase(key);
  if (equals_ignoring_case(verb, "REBUILD"))
    require(reply == fmt::format("OK rebuilt={}", values.size()), "REBUILD counts the live keys");
  if (!equals_ignoring_case(verb, "GET")) return;
  if (const auto found = values.find(key); found != values.end()) {
    require(reply == fmt::format("HIT {}", found->second) ||
                reply == "HIT_BASE64 " + to_base64(found->second),
            "a cached key gives its last value");
  } else {
    require(reply == "BLOOM_MISS" || reply == "MISS_BLOOM_FP", "any other key misses");
  }
}

}  // namespace

void fuzz(std::string_view input) {
  const StoppedClock clock;
  Budget memory(kMiB);
  Budget buffers(64 * kMiB);
  Allowance allowance(buffers);
  exact::Spill spill(memory, {});
  Catalog catalog({clock, memory, spill}, nullptr);
  catalog.create("c", {.type = Type::Cache, .capacity = 2, .fp_rate = 0.1}, IfPresent::Reset);

  const std::string output = run_commands(catalog, "c", input, allowance);
  std::string_view replies = output;
  std::map<std::string_view, std::string_view> values;
  while (!input.empty()) {
    require(!replies.empty(), "each line has a reply");
    follow(take_line(input), take_until(replies, '\n'), values);
  }
  require(replies.empty(), "no line has two replies");
  require(memory.used() <= memory.limit(), "the budget holds");
}

}  // namespace bloomgauge
