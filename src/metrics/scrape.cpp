#include "metrics/scrape.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>

#include "base/huge_pages.h"
#include "base/units.h"
#include "base/version.h"

namespace bloomgauge {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;
using Value = std::optional<double>;

template <class Number>
Value number(Number value) {
  return static_cast<double>(value);
}
template <class Number>
Value number(std::optional<Number> value) {
  return value ? number(*value) : std::nullopt;
}

struct FilterGauge {
  const char* name;
  const char* help;
  Value (*read)(const Status&);
};

template <uint64_t CacheStats::*kField>
Value cache_stat(const Status& s) {
  return s.stats() != nullptr ? number(s.stats()->*kField) : std::nullopt;
}

template <double Measurement::*kField>
Value measured(const Status& s) {
  return s.measured ? Value(*s.measured.*kField) : std::nullopt;
}

// clang-format off
constexpr std::array kFilterGauges = std::to_array<FilterGauge>({
    {"items", "Distinct keys held, stale ones included.",
     [](const Status& s) { return s.is_n_known ? number(s.n) : std::nullopt; }},
    {"capacity", "Keys it can hold at the target, as now allocated; for an exact filter that grows, in the memory and disk that are left.",
     [](const Status& s) { return number(s.capacity); }},
    {"saturation_ratio", "Items divided by capacity. It can pass 1.",
     [](const Status& s) { return s.is_n_known ? number(s.saturation()) : std::nullopt; }},
    {"fill_ratio", "Share of bits or slots in use.",
     [](const Status& s) { return s.fill; }},
    {"target_fp_ratio", "The false-positive rate that was asked for.",
     [](const Status& s) { return s.target_fp_rate; }},
    {"estimated_fp_ratio", "False-positive rate from the bits really set, over all generations.",
     [](const Status& s) { return s.estimated_fp_rate; }},
    {"measured_fp_ratio", "False-positive rate over the distinct never-added keys of recent traffic.",
     measured<&Measurement::rate>},
    {"measured_fp_lower_ratio", "Lower end of the 95% interval of the measured rate.",
     measured<&Measurement::low>},
    {"distinct_keys", "Estimate of all the keys ever added, across rotations.",
     [](const Status& s) { return number(s.distinct_keys); }},
    {"expected_wrong_skips", "Estimate of the seen answers so far that were false positives.",
     [](const Status& s) { return s.expected_wrong_skips; }},
    {"generations", "Tables that a lookup may consult.",
     [](const Status& s) { return number(s.generations); }},
    {"filter_memory_bytes", "Memory held by one filter or cache.",
     [](const Status& s) { return s.is_memory_known() ? number(s.memory_bytes) : std::nullopt; }},
    {"claims", "Keys that a holder has claimed and not yet completed.",
     [](const Status& s) { return number(s.claims); }},
    {"window_seconds", "How long keys are meant to be remembered.",
     [](const Status& s) { return s.settings.window != 0 ? Value(to_seconds(s.settings.window)) : std::nullopt; }},
    {"retention_seconds", "How far back every added key is still remembered, up to the window.",
     [](const Status& s) { return s.retention ? Value(to_seconds(*s.retention)) : std::nullopt; }},
    {"report_age_seconds", "Time since an application last reported the filter.",
     [](const Status& s) { return s.report_age ? Value(to_seconds(*s.report_age)) : std::nullopt; }},
    {"cache_hits", "A cache's HIT replies since its creation or reset, or an exact filter's seen answers since the start.",
     cache_stat<&CacheStats::hits>},
    {"cache_bloom_misses", "Lookups that the Bloom filter answered alone, over the same time as the hits.",
     cache_stat<&CacheStats::bloom_misses>},
    {"cache_misses", "Lookups that passed the filter and found nothing, over the same time as the hits.",
     cache_stat<&CacheStats::misses>},
    {"cache_bloom_fp", "The same lookups as the misses. A cache answers them MISS_BLOOM_FP.",
     cache_stat<&CacheStats::misses>},
    {"guard_fp_ratio", "Share of absent keys for which an exact filter reads its disk in vain.",
     [](const Status& s) { return s.guarded ? Value(s.guarded->fp_rate) : std::nullopt; }},
    {"filter_disk_bytes", "Size of an exact filter's runs.",
     [](const Status& s) { return s.guarded ? number(s.guarded->disk_bytes) : std::nullopt; }},
    {"runs_damaged", "1 once a damaged run of an exact filter has been read.",
     [](const Status& s) { return s.guarded ? number(!s.guarded->damage.empty()) : std::nullopt; }},
    {"runs_failing", "1 if an exact filter's last flush or merge of runs failed.",
     [](const Status& s) { return s.guarded ? number(!s.guarded->failure.empty()) : std::nullopt; }},
    {"cache_entries", "Keys that have a value.",
     [](const Status& s) { return s.cache ? number(s.cache->entries) : std::nullopt; }},
    {"cache_content_bytes", "Size of the entries, as max_bytes counts it.",
     [](const Status& s) { return s.cache ? number(s.cache->bytes) : std::nullopt; }},
});

struct FilterCounter {
  const char* name;
  const char* help;
  Event event;
};

constexpr std::array kFilterCounters = std::to_array<FilterCounter>({
    {"adds_total", "Keys added or put, repeats included.", Event::Add},
    {"removals_total", "Keys removed or invalidated.", Event::Remove},
    {"refusals_total", "Write requests refused for lack of capacity, memory or disk.", Event::Refusal},
    {"rotations_total", "Rotations, by policy, by window or on request.", Event::Rotation},
    {"growths_total", "Times it was given a further or larger table.", Event::Growth},
    {"rebuilds_total", "Rebuilds of a cache's filter.", Event::Rebuild},
    {"evictions_total", "Cache entries evicted to stay within max_bytes.", Event::Eviction},
    {"forgotten_keys_total", "Keys dropped by rotation, a window or a TTL.", Event::Forgotten},
    {"leases_expired_total", "Claims whose holder neither completed nor released them in time.", Event::LeaseExpired},
    {"false_positives_total", "Sampled never-added keys that read as seen.", Event::FalsePositive},
    {"true_negatives_total", "Sampled never-added keys that read as not seen.", Event::TrueNegative},
});
// clang-format on

const Millis kStartTime = SystemClock().now();

uint64_t count_descriptors() {
  // From Linux 6.2 the folder's size is the count. Listing it costs more with each connection.
  struct stat folder {};
  if (stat("/proc/self/fd", &folder) == 0 && folder.st_size > 0) return folder.st_size;
  uint64_t count = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error)) {
    ++count;
  }
  return count;
}

/// Builds every sample from one Scrape, so that no series outlives its filter. It writes out each
/// family before it builds the next, since a sample takes four times the memory of its text.
class Collector {
 public:
  explicit Collector(const Scrape& scrape) : scrape_(scrape) {}

  std::string collect() {
    constexpr size_t kTextPerFilter = 4 * kKiB;
    text_.reserve(scrape_.filters.size() * kTextPerFilter);
    prefer_huge_pages(text_.data(), text_.capacity());
    collect_filters();
    collect_memory_and_storage();
    collect_skip_log();
    collect_sources();
    collect_requests();
    collect_process();
    write_family();
    return std::move(text_);
  }

 private:
  void write_family() {
    if (samples_ == 0) return;
    family_.front().metric.resize(std::exchange(samples_, 0));
    stream_.seekp(0);
    prometheus::TextSerializer().Serialize(stream_, family_);
    text_ += stream_.view().substr(0, static_cast<size_t>(stream_.tellp()));
  }

  /// Begins the family that `sample` adds to. Its name's ending gives its type.
  void family(std::string_view name, std::string help) {
    write_family();
    MetricFamily& next = family_.front();
    next.name = fmt::format("{}{}", name.starts_with("process_") ? "" : "bloomgauge_", name);
    next.help = std::move(help);
    next.type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
  }

  /// Writes over a sample of the last family where it can, which saves allocating its labels.
  prometheus::ClientMetric& next_sample(Labels labels, Labels more = {}) {
    std::vector<prometheus::ClientMetric>& samples = family_.front().metric;
    if (samples_ == samples.size()) samples.emplace_back();
    prometheus::ClientMetric& next = samples[samples_++];
    next.label.resize(labels.size() + more.size());
    auto label = next.label.begin();
    for (const Labels part : {labels, more}) {
      for (const auto& [name, value] : part) {
        label->name = name;
        (label++)->value = value;
      }
    }
    return next;
  }

  template <class Number>
  void sample(Labels labels, Number known, Labels more = {}) {
    const Value value = number(known);
    if (!value) return;
    prometheus::ClientMetric& next = next_sample(labels, more);
    next.counter.value = next.gauge.value = *value;
  }

  template <class Number>
  void filter_sample(const Status& status, Labels more, Number known) {
    sample({{"filter", status.name}, {"source", status.listed_source()}}, known, more);
  }

  template <class Number>
  void single(std::string_view name, std::string help, Number value) {
    family(name, std::move(help));
    sample({}, value);
  }

  template <class Read>
  void per_filter(std::string_view name, std::string help, Read read) {
    family(name, std::move(help));
    for (const Status& status : scrape_.filters) {
      if (const Value value = number(read(status))) filter_sample(status, {}, value);
    }
  }

  void collect_filters() {
    for (const FilterGauge& gauge : kFilterGauges) {
      per_filter(gauge.name, gauge.help, [&](const Status& s) {
        return s.unavailable.empty() ? gauge.read(s) : std::nullopt;
      });
    }
    for (const FilterCounter& counter : kFilterCounters) {
      per_filter(counter.name, counter.help, [&](const Status& s) {
        return s.is_watched() ? std::nullopt : Value(std::floor(s.events[counter.event]));
      });
    }
    per_filter("health", "0 is ok, 1 warning and 2 critical; the status gives the advice.",
               [](const Status& s) { return assess(s).health; });
    per_filter("filter_unavailable", "1 if it answers 503, as when its file is damaged.",
               [](const Status& s) { return !s.unavailable.empty(); });
    per_filter("config_unapplied", "1 if its entry in the config file could not be applied.",
               [](const Status& s) { return s.config_error.empty() ? std::nullopt : Value(1); });

    family("lookups_total", "Keys looked up, by answer. An add is a lookup too.");
    for (const Status& s : scrape_.filters) {
      if (s.is_watched()) continue;
      const bool cache = s.settings.type == Type::Cache;
      filter_sample(s, {{"result", cache ? "hit" : "seen"}}, s.events[Event::Seen]);
      filter_sample(s, {{"result", cache ? "bloom_miss" : "unseen"}}, s.events[Event::Unseen]);
      if (cache) filter_sample(s, {{"result", "miss_bloom_fp"}}, s.events[Event::MissBloomFp]);
    }
    family("claims_total", "Keys of claim requests, by answer.");
    for (const Status& s : scrape_.filters) {
      if (s.is_watched()) continue;
      const char* const done = s.settings.type == Type::Cache ? "hit" : "seen";
      filter_sample(s, {{"result", "granted"}}, s.events[Event::ClaimGranted]);
      filter_sample(s, {{"result", "busy"}}, s.events[Event::ClaimBusy]);
      filter_sample(s, {{"result", done}}, s.events[Event::ClaimDone]);
    }
    family("filter_info", "Always 1. The labels give its settings.");
    for (const Status& s : scrape_.filters) {
      if (!s.unavailable.empty()) continue;
      filter_sample(s,
                    {{"type", name_of(s.settings.type)},
                     {"kind", name_of(s.settings.kind)},
                     {"when_full", name_of(s.settings.when_full)},
                     {"shared", s.settings.shared ? "true" : "false"}},
                    1);
    }
  }

  void collect_memory_and_storage() {
    single("memory_used_bytes", "Memory charged to --max-memory.", scrape_.memory.used());
    single("memory_limit_bytes", "The value of --max-memory.", scrape_.memory.limit());
    single("request_memory_used_bytes", "Memory held by requests and replies in flight.",
           scrape_.request_memory.used());
    single("request_memory_limit_bytes", "The value of --max-request-memory.",
           scrape_.request_memory.limit());
    if (!scrape_.storage) return;
    const StorageStatus& storage = *scrape_.storage;
    single("storage_bytes", "Size of all data files, without the runs of exact filters.",
           storage.data_bytes);
    single("storage_free_bytes", "Free space on the disk of the data directory.",
           storage.free_bytes);
    single("journal_bytes", "The part of the data files written since their snapshots.",
           storage.journal_bytes);
    single("storage_failing_files", "Data files whose last write or sync failed.",
           storage.failing_files);
    single("snapshots_total", "Snapshots written.", storage.snapshots);
    single("last_snapshot_timestamp_seconds",
           "When a snapshot was last written; 0 if none was since the start.",
           to_seconds(storage.last_snapshot));
    family("storage_failures_total", "Failed disk operations.");
    sample({{"operation", "journal"}}, storage.journal_failures);
    sample({{"operation", "sync"}}, storage.sync_failures);
    sample({{"operation", "snapshot"}}, storage.snapshot_failures);
  }

  void collect_skip_log() {
    const SkipLogStatus& log = scrape_.skip_log;
    const auto per_part = [&](std::string_view name, std::string help, auto read) {
      family(name, std::move(help));
      sample({{"part", "plain"}}, read(log.plain));
      sample({{"part", "context"}}, read(log.with_context));
    };
    using Part = const RecordRing::Status&;
    per_part("skip_log_bytes", "Size of the skip log.", [](Part p) { return p.bytes; });
    per_part("skip_log_limit_bytes", "Its share of --skip-log-size.",
             [](Part p) { return p.limit; });
    per_part(
        "skip_log_span_seconds", "Age of the oldest skip that can still be traced.", [&](Part p) {
          return to_seconds(std::max<Millis>(0, scrape_.time - p.oldest.value_or(scrape_.time)));
        });
    per_part("skip_log_wrapped", "1 once old skips have been pushed out.",
             [](Part p) { return p.has_wrapped; });
    single("skip_log_skips_total", "Seen answers handed to the skip log.", log.skips);
    single("skip_log_dropped_total", "Seen answers lost to a slow or failing disk.", log.dropped);
  }

  void collect_sources() {
    family("source_up", "1 if a watched server, or the store, answered when it was last asked.");
    for (const auto& source : scrape_.sources) {
      sample({{"source", source.source}, {"role", source.role}}, source.up);
    }
    family("store_rollbacks_total", "Times that the store went back in time, by what came of it.");
    for (const auto& source : scrape_.sources) {
      if (!source.rollbacks) continue;
      for (size_t i = 0; i < source.rollbacks->size(); ++i) {
        sample({{"source", source.source}, {"outcome", names_of(redis::Rollback())[i]}},
               (*source.rollbacks)[i]);
      }
    }
    family("watch_over_limit", "1 if a watched server has more filters than --watch-limit.");
    for (const auto& source : scrape_.sources)
      sample({{"source", source.source}}, source.over_limit);
  }

  void collect_requests() {
    const RequestMeter& meter = scrape_.requests;
    single("http_connections", "Open connections.", meter.connections.load());
    family("http_responses_total", "Replies, by class of status code.");
    for (const size_t digit : {2U, 4U, 5U}) {
      sample({{"code", fmt::format("{}xx", digit)}}, meter.responses[digit].load());
    }
    family("http_request_duration_seconds", "Time from a request's last byte to its reply.");
    family_.front().type = MetricType::Histogram;
    for (const RequestMeter::Route& route : meter.routes) {
      prometheus::ClientMetric::Histogram histogram;
      histogram.sample_sum = static_cast<double>(route.nanoseconds) / 1e9;
      for (size_t i = 0; i < route.buckets.size(); ++i) {
        histogram.sample_count += route.buckets[i];
        histogram.bucket.push_back(
            {histogram.sample_count, i < RequestMeter::kBucketSeconds.size()
                                         ? RequestMeter::kBucketSeconds[i]
                                         : std::numeric_limits<double>::infinity()});
      }
      if (histogram.sample_count != 0)
        next_sample({{"method", route.method}, {"route", route.pattern}}).histogram =
            std::move(histogram);
    }
  }

  void collect_process() {
    family("build_info", "Always 1. The label gives the version.");
    sample({{"version", kVersion}}, 1);
    single("ready", "0 while stored data is loading, then 1.", scrape_.ready);
    single("reload_failing", "1 after a SIGHUP that was refused, until one succeeds.",
           scrape_.reload_failing);
    if (scrape_.certificate_expiry != 0) {
      single("tls_certificate_expiry_timestamp_seconds",
             "When the first certificate of the chain in use expires.",
             to_seconds(scrape_.certificate_expiry));
    }
    uint64_t virtual_pages = 0;
    uint64_t resident_pages = 0;
    std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
    rlimit descriptors{};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    single("process_cpu_seconds_total", "CPU time used.",
           static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
    single("process_resident_memory_bytes", "Resident memory.", resident_pages * getpagesize());
    single("process_virtual_memory_bytes", "Virtual memory.", virtual_pages * getpagesize());
    single("process_open_fds", "Open file descriptors.", count_descriptors());
    single("process_max_fds", "The limit on file descriptors.", descriptors.rlim_cur);
    single("process_start_time_seconds", "When the process started.", to_seconds(kStartTime));
  }

  const Scrape& scrape_;
  /// Just one, in the form that the serializer takes.
  std::vector<MetricFamily> family_{1};
  size_t samples_ = 0;  // How many of its samples are its own.
  std::ostringstream stream_;
  std::string text_;
};

}  // namespace

std::string serialize(const Scrape& scrape) { return Collector(scrape).collect(); }

}  // namespace bloomgauge
