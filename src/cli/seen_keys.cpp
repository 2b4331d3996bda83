#include "cli/seen_keys.h"

#include <algorithm>
#include <filesystem>
#include <memory_resource>
#include <unordered_set>
#include <vector>

#include "base/key_lines.h"
#include "base/text.h"
#include "base/units.h"
#include "catalog/filter_operations.h"
#include "cli/machine.h"
#include "cli/remote_filter.h"
#include "storage/data_directory.h"

namespace bloomgauge {
namespace {

/// Marks the repeats within a batch that has been checked but not added, and returns its new keys.
std::vector<std::string_view> take_firsts(Keys keys, Answers& seen) {
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_set<std::string_view> distinct(keys.size(), &arena);
  std::vector<std::string_view> firsts;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (seen[i] == 0 && distinct.insert(keys[i]).second) {
      firsts.push_back(keys[i]);
    } else {
      seen[i] = 1;
    }
  }
  return firsts;
}

/// A server's refusal without its way out, which names flags and requests that do not apply here.
std::string_view cause_of(std::string_view refusal) {
  return refusal.substr(0, refusal.rfind("; "));
}

Settings settings_for(const DedupeOptions& options, const Budget& memory) {
  if (options.fp_rate.empty()) {
    return {.capacity = kMostCapacity,
            .fp_rate = kLowestFpRate,
            .kind = Kind::Exact,
            .random_seed = true};
  }
  const double rate = parse_number<double>(options.fp_rate).value_or(0);
  if (!(rate >= kLowestFpRate && rate < 1)) {
    throw Error(Fault::Invalid,
                "--fp-rate must be at least 1e-12 and below 1, such as 0.01 for 1%; got {}",
                quote(options.fp_rate));
  }
  return {.capacity = std::min<uint64_t>(1'000'000, memory.limit() / 32), .fp_rate = rate};
}

class SeenHere final : public SeenKeys {
 public:
  SeenHere(const DedupeOptions& options, const std::string& scratch)
      : state_(options.state),
        memory_(size_or(options.max_memory, "--max-memory", machine::memory() / 4 * 3, "1MiB")),
        settings_(settings_for(options, memory_)),
        scratch_spill_(memory_, {.directory = scratch.empty() ? "" : scratch + "/runs"}),
        storage_(open_storage()),
        catalog_({clock_, memory_, storage_ ? storage_->spill() : scratch_spill_}, storage_.get()),
        filter_(open_filter()) {
    if (storage_) require_same_field(options.field);
  }

  void sift(Keys keys, const Print& print) override {
    if (!storage_) return print(run<Add>(keys));
    Answers seen = run<Check>(keys);
    const std::vector<std::string_view> firsts = take_firsts(keys, seen);
    print(seen);
    run<Add>(firsts);
  }

  void close() override {
    if (!storage_) return;
    // Each later run would have to replay a long journal.
    if (storage_->status().journal_bytes > 16 * kMiB) storage_->compact_all();
    if (!storage_->close()) {
      throw Error(Fault::Unavailable,
                  "cannot sync the state in {}, so the next run may repeat lines; check its disk",
                  state_);
    }
  }

 private:
  /// Loading a data directory clears away stray files, so it must not be one of the user's own.
  std::unique_ptr<DataDirectory> open_storage() try {
    if (state_.empty()) return nullptr;
    return std::make_unique<DataDirectory>(DataDirectory::Options{state_ + "/bloomgauge-dedupe"},
                                           clock_, memory_);
  } catch (const Error& error) {
    throw Error(error.fault(), "{}; {}give another --state", cause_of(error.what()),
                error.fault() == Fault::Conflict ? "wait for that one to end, or " : "");
  }

  /// The values of another field would be taken for repeats of this one's.
  void require_same_field(const std::string& field) const {
    const std::string path = storage_->path() + "/field";
    if (!std::filesystem::exists(path)) return write_file_atomically(path, field);
    const std::string before = read_file(path);
    if (before == field) return;
    throw Error(Fault::Conflict,
                "the state in {} was made {}; give another --state, or if the keys are the same "
                "under a new name, delete {}",
                state_, before.empty() ? "without --field" : "with --field " + quote(before), path);
  }

  std::shared_ptr<Holder> open_filter() {
    const std::string name = "seen";
    if (storage_) storage_->load(catalog_);
    auto stored = catalog_.find_any(name);
    if (!stored) return catalog_.create(name, settings_, IfPresent::MustMatch).holder;
    const Status status = stored->status();
    if (!status.unavailable.empty()) {
      throw Error(Fault::Unavailable, "{}; fix that, or start afresh with another --state",
                  cause_of(status.unavailable));
    }
    const Settings& made = status.settings;
    if (made.kind != settings_.kind || made.fp_rate != settings_.fp_rate) {
      throw Error(Fault::Conflict,
                  "the state in {} was made {}; run it so, or give another --state", state_,
                  made.is_exact_filter() ? "without --fp-rate"
                                         : fmt::format("with --fp-rate {}", made.fp_rate));
    }
    return stored;
  }

  template <class Work>
  Answers run(Keys keys) try {
    if (keys.empty()) return {};
    Work operation(Batch{keys});
    filter_->run(operation);
    return operation.answers();
  } catch (const OutOfMemory&) {
    throw Error(Fault::NoRoom, "the keys so far fill the {} of --max-memory; raise it",
                format_size(memory_.limit()));
  } catch (const DiskFailure& error) {
    throw Error(error.fault(), "{}; check that disk, or {}", error.what(),
                storage_ ? "move the state to another" : "set TMPDIR to another");
  }

  const std::string state_;
  const SystemClock clock_{};
  Budget memory_;
  const Settings settings_;
  exact::Spill scratch_spill_;
  const std::unique_ptr<DataDirectory> storage_;
  Catalog catalog_;
  const std::shared_ptr<Holder> filter_;
  const Periodic upkeep_{kSecond, [this] { catalog_.maintain(); }};
};

/// A key that a server cannot take as a line is sent as its digest.
std::string as_lines(Keys keys) {
  std::string lines;
  for (const std::string_view key : keys) {
    const auto holds = [key](char byte) { return key.find(byte) != std::string_view::npos; };
    if (key.empty() || key.size() > kLongestKey || key.back() == '\r' || holds('\n') ||
        holds('\0')) {
      const Hash digest = hash_key(key, kDefaultSeed);
      lines += fmt::format("xxh128:{:016x}{:016x}", digest.high, digest.low);
    } else {
      lines += key;
    }
    lines += '\n';
  }
  return lines;
}

class SeenByServer final : public SeenKeys {
 public:
  explicit SeenByServer(const DedupeOptions& options)
      : filter_(options.client, options.filter, kRetries) {
    filter_.add("");  // A wrong name or token then fails before a pipe is consumed.
  }

  void sift(Keys keys, const Print& print) override {
    const std::string reply = filter_.check(as_lines(keys));
    std::string_view rest = reply;
    Answers seen(keys.size());
    for (uint8_t& answer : seen) answer = take_line(rest) == "1" ? 1 : 0;
    const std::vector<std::string_view> firsts = take_firsts(keys, seen);
    print(seen);
    if (!firsts.empty()) filter_.add(as_lines(firsts));
  }

 private:
  static constexpr unsigned kRetries = 5;

  RemoteFilter filter_;
};

}  // namespace

std::unique_ptr<SeenKeys> seen_here(const DedupeOptions& options, const std::string& scratch) {
  return std::make_unique<SeenHere>(options, scratch);
}

std::unique_ptr<SeenKeys> seen_by_server(const DedupeOptions& options) {
  return std::make_unique<SeenByServer>(options);
}

}  // namespace bloomgauge
