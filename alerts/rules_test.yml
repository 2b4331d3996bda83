# promtool test rules alerts/rules_test.yml
#
# Each case lists every alert that fires, so the healthy series beside the sick one are shown to
# be silent too.
rule_files: [rules.yml]

tests:
  - name: saturation warns, then pages, only where the filter cannot make room
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="f",when_full="saturate"}', values: 1x40}
      - {series: 'bloomgauge_capacity{instance="a",filter="f"}', values: 100x40}
      - {series: 'bloomgauge_items{instance="a",filter="f"}', values: 79x9 80x9 100x9 10x10}
      - {series: 'bloomgauge_filter_info{instance="b",filter="f",when_full="saturate"}', values: 1x40}
      - {series: 'bloomgauge_capacity{instance="b",filter="f"}', values: 100x40}
      - {series: 'bloomgauge_items{instance="b",filter="f"}', values: 79x40}
      - {series: 'bloomgauge_filter_info{instance="a",filter="grows",when_full="grow"}', values: 1x40}
      - {series: 'bloomgauge_capacity{instance="a",filter="grows"}', values: 100x40}
      - {series: 'bloomgauge_items{instance="a",filter="grows"}', values: 101x40}
      - {series: 'bloomgauge_filter_info{instance="a",filter="rotates",when_full="rotate"}', values: 1x40}
      - {series: 'bloomgauge_capacity{instance="a",filter="rotates"}', values: 100x40}
      - {series: 'bloomgauge_items{instance="a",filter="rotates"}', values: 101x40}
      - &up {series: 'up{job="bloomgauge",instance="a"}', values: 1x600}
    promql_expr_test:
      - {eval_time: 14m, expr: &firing 'count by (alertname, severity, instance, filter, part) (ALERTS{alertstate="firing"})'}
      - eval_time: 19m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeSaturationNear",severity="warning",instance="a",filter="f"}'}
      - eval_time: 21m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeSaturationNear",severity="warning",instance="a",filter="f"}'}
          - {value: 1, labels: '{alertname="BloomgaugeSaturated",severity="critical",instance="a",filter="f"}'}
      - {eval_time: 30m, expr: *firing}

  - name: a filter watched in Redis needs no rate gauges, and keeps its target's labels
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",pod="p",filter="f",source="redis:6379",type="filter",kind="bloom",when_full="reject",shared="false"}', values: 1x9}
      - {series: 'bloomgauge_capacity{instance="a",pod="p",filter="f",source="redis:6379"}', values: 100x9}
      - {series: 'bloomgauge_items{instance="a",pod="p",filter="f",source="redis:6379"}', values: 85x9}
      - {series: 'bloomgauge_filter_info{instance="a",pod="p",filter="f",source="local",type="filter",kind="bloom",when_full="grow",shared="false"}', values: 1x9}
      - {series: 'bloomgauge_capacity{instance="a",pod="p",filter="f",source="local"}', values: 100x9}
      - {series: 'bloomgauge_items{instance="a",pod="p",filter="f",source="local"}', values: 85x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: BloomgaugeSaturationNear
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pod: p, filter: f, source: "redis:6379"}
            exp_annotations:
              summary: f on a is 85% full
              description: It cannot make room by itself. PATCH when_full grow or a larger capacity now, while that still keeps every key.
              runbook_url: docs/runbooks.md#bloomgaugesaturationnear

  - name: the forecast needs a level and a lasting trend
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="filling",when_full="reject"}', values: 1x300}
      - {series: 'bloomgauge_capacity{instance="a",filter="filling"}', values: 10000x289 40000x10}
      - {series: 'bloomgauge_items{instance="a",filter="filling"}', values: 5440+1x300}
      - {series: 'bloomgauge_filter_info{instance="a",filter="slow",when_full="reject"}', values: 1x300}
      - {series: 'bloomgauge_capacity{instance="a",filter="slow"}', values: 100000x300}
      - {series: 'bloomgauge_items{instance="a",filter="slow"}', values: 60000+1x300}
      - {series: 'bloomgauge_filter_info{instance="a",filter="low",when_full="reject"}', values: 1x300}
      - {series: 'bloomgauge_capacity{instance="a",filter="low"}', values: 10000x300}
      - {series: 'bloomgauge_items{instance="a",filter="low"}', values: 0+5x300}
      - {series: 'bloomgauge_filter_info{instance="a",filter="bulk-loaded",when_full="reject"}', values: 1x300}
      - {series: 'bloomgauge_capacity{instance="a",filter="bulk-loaded"}', values: 100000x300}
      - {series: 'bloomgauge_items{instance="a",filter="bulk-loaded"}', values: 0x59 60000+1x240}
      - {series: 'bloomgauge_filter_info{instance="a",filter="windowed",when_full="reject"}', values: 1x300}
      - {series: 'bloomgauge_capacity{instance="a",filter="windowed"}', values: 10000x300}
      - {series: 'bloomgauge_items{instance="a",filter="windowed"}', values: 5440+1x300}
      - {series: 'bloomgauge_window_seconds{instance="a",filter="windowed"}', values: 86400x300}
      - *up
    promql_expr_test:
      - {eval_time: 2h, expr: *firing}
      - eval_time: 4h
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeSaturationForecast",severity="warning",instance="a",filter="filling"}'}
      - eval_time: 4h
        expr: round(bloomgauge:time_to_saturation_seconds{filter="filling"} / 3600)
        exp_samples: [{value: 72, labels: '{instance="a",filter="filling"}'}]
      - {eval_time: 290m, expr: *firing}

  - name: the estimated rate pages once it is over the target
    interval: 1m
    input_series:
      - {series: 'bloomgauge_target_fp_ratio{instance="a",filter="f"}', values: 0.01x20}
      - {series: 'bloomgauge_estimated_fp_ratio{instance="a",filter="f"}', values: 0.009x4 0.011x4 0x10}
      - {series: 'bloomgauge_target_fp_ratio{instance="b",filter="f"}', values: 0.01x20}
      - {series: 'bloomgauge_estimated_fp_ratio{instance="b",filter="f"}', values: 0.0098x20}
      - *up
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeEstimatedFpOverTarget",severity="critical",instance="a",filter="f"}'}
      - {eval_time: 10m, expr: *firing}

  - name: the measured rate pages on evidence, never on chance
    interval: 1m
    input_series:
      # 100 false positives in 10,000, then 300, then a rotate leaves no measurement.
      - {series: 'bloomgauge_target_fp_ratio{instance="a",filter="f"}', values: 0.01x40}
      - {series: 'bloomgauge_measured_fp_ratio{instance="a",filter="f"}', values: 0.01x14 0.03x14 stale}
      - {series: 'bloomgauge_measured_fp_lower_ratio{instance="a",filter="f"}', values: 0.0082x14 0.0268x14 stale}
      # 500 in 40,000: five standard deviations over.
      - {series: 'bloomgauge_target_fp_ratio{instance="b",filter="unlucky"}', values: 0.01x40}
      - {series: 'bloomgauge_measured_fp_ratio{instance="b",filter="unlucky"}', values: 0.0125x40}
      - {series: 'bloomgauge_measured_fp_lower_ratio{instance="b",filter="unlucky"}', values: 0.01146x40}
      # 2 in 100.
      - {series: 'bloomgauge_target_fp_ratio{instance="b",filter="quiet"}', values: 0.001x40}
      - {series: 'bloomgauge_measured_fp_ratio{instance="b",filter="quiet"}', values: 0.02x40}
      - {series: 'bloomgauge_measured_fp_lower_ratio{instance="b",filter="quiet"}', values: 0.0055x40}
      - *up
    promql_expr_test:
      - {eval_time: 24m, expr: *firing}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeMeasuredFpOverTarget",severity="critical",instance="a",filter="f"}'}
      - {eval_time: 30m, expr: *firing}

  - name: stale keys warn and never page, even far over the target
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="c",when_full="saturate"}', values: 1x60}
      - {series: 'bloomgauge_capacity{instance="a",filter="c"}', values: 100x60}
      - {series: 'bloomgauge_cache_entries{instance="a",filter="c"}', values: 30x60}
      - {series: 'bloomgauge_cache_hits{instance="a",filter="c"}', values: 0x60}
      - {series: 'bloomgauge_items{instance="a",filter="c"}', values: 70x19 300x19 30x20}
      - {series: 'bloomgauge_saturation_ratio{instance="a",filter="c"}', values: 0.7x19 3x19 0.3x20}
      - {series: 'bloomgauge_target_fp_ratio{instance="a",filter="c"}', values: 0.01x60}
      - {series: 'bloomgauge_estimated_fp_ratio{instance="a",filter="c"}', values: 0.002x19 0.4x19 0x20}
      - {series: 'bloomgauge_measured_fp_ratio{instance="a",filter="c"}', values: _x20 0.4x19 stale}
      - {series: 'bloomgauge_measured_fp_lower_ratio{instance="a",filter="c"}', values: _x20 0.39x19 stale}
      - {series: 'bloomgauge_filter_info{instance="b",filter="c",when_full="grow"}', values: 1x60}
      - {series: 'bloomgauge_capacity{instance="b",filter="c"}', values: 100x60}
      - {series: 'bloomgauge_cache_entries{instance="b",filter="c"}', values: 30x60}
      - {series: 'bloomgauge_items{instance="b",filter="c"}', values: 95x60}
      - {series: 'bloomgauge_saturation_ratio{instance="b",filter="c"}', values: 0.95x60}
      - *up
    promql_expr_test:
      - {eval_time: 34m, expr: *firing}
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeCacheStale",severity="warning",instance="a",filter="c"}'}
      - {eval_time: 40m, expr: *firing}

  - name: a shared cache, which has no count of entries, does not page for its rate
    interval: 1m
    input_series:
      - {series: 'bloomgauge_cache_hits{instance="a",filter="c"}', values: 0x20}
      - {series: 'bloomgauge_target_fp_ratio{instance="a",filter="c"}', values: 0.01x20}
      - {series: 'bloomgauge_estimated_fp_ratio{instance="a",filter="c"}', values: 0.02x20}
      - *up
    promql_expr_test:
      - {eval_time: 20m, expr: *firing}

  - name: a cache that is full of live keys pages
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="c",when_full="saturate"}', values: 1x20}
      - {series: 'bloomgauge_capacity{instance="a",filter="c"}', values: 100x20}
      - {series: 'bloomgauge_cache_entries{instance="a",filter="c"}', values: 100x20}
      - {series: 'bloomgauge_items{instance="a",filter="c"}', values: 105x20}
      - {series: 'bloomgauge_saturation_ratio{instance="a",filter="c"}', values: 1.05x20}
      - *up
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeSaturationNear",severity="warning",instance="a",filter="c"}'}
          - {value: 1, labels: '{alertname="BloomgaugeSaturated",severity="critical",instance="a",filter="c"}'}

  - name: retention that dips under the window warns
    interval: 1m
    input_series:
      - {series: 'bloomgauge_window_seconds{instance="a",filter="f"}', values: 600x60}
      - {series: 'bloomgauge_retention_seconds{instance="a",filter="f"}', values: 600x9 480+60x2 480+60x2 600x45}
      - {series: 'bloomgauge_window_seconds{instance="b",filter="f"}', values: 600x60}
      - {series: 'bloomgauge_retention_seconds{instance="b",filter="f"}', values: 600x60}
      - {series: 'bloomgauge_retention_seconds{instance="b",filter="no-window"}', values: 5x60}
      - *up
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeRetentionCutShort",severity="warning",instance="a",filter="f"}'}
      - {eval_time: 50m, expr: *firing}

  - name: a refused write pages, even before the filter's first scrape
    interval: 1m
    input_series:
      - {series: 'bloomgauge_refusals_total{instance="a",filter="f"}', values: 0x9 1x20}
      - {series: 'bloomgauge_refusals_total{instance="a",filter="new"}', values: _x10 1x20}
      - {series: 'bloomgauge_health{instance="a",filter="new"}', values: _x10 2x4 0x15}
      - {series: 'bloomgauge_refusals_total{instance="b",filter="long-ago"}', values: 7x30}
      - {series: 'bloomgauge_health{instance="b",filter="long-ago"}', values: 0x30}
      - *up
    promql_expr_test:
      - {eval_time: 1m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeWritesRefused",severity="critical",instance="a",filter="f"}'}
          - {value: 1, labels: '{alertname="BloomgaugeWritesRefused",severity="critical",instance="a",filter="new"}'}
      - {eval_time: 16m, expr: *firing}

  - name: a damaged filter pages, and an unapplied config entry warns
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="f"}', values: 0x4 1x9 0x5}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="f"}', values: 0x20}
      - {series: 'bloomgauge_config_unapplied{instance="a",filter="g"}', values: _x5 1x9 stale}
      - *up
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeFilterUnavailable",severity="critical",instance="a",filter="f"}'}
          - {value: 1, labels: '{alertname="BloomgaugeConfigUnapplied",severity="warning",instance="a",filter="g"}'}
      - {eval_time: 15m, expr: *firing}

  - name: a Redis that stays down is named, and one that only restarts is not
    interval: 1m
    input_series:
      - {series: 'bloomgauge_source_up{instance="a",source="one:6379",role="watch"}', values: 1x4 0x9 1x5}
      - {series: 'bloomgauge_source_up{instance="a",source="two:6379",role="store"}', values: 1x8 0x1 1x9}
      - *up
    promql_expr_test:
      - {eval_time: 7m, expr: *firing}
      - eval_time: 10m
        expr: count without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeSourceDown",severity="warning",instance="a",source="one:6379",role="watch"}'}
      - {eval_time: 15m, expr: *firing}

  - name: a rollback of the store pages unless it was restored, even before the first scrape
    interval: 1m
    input_series:
      - {series: 'bloomgauge_store_rollbacks_total{instance="a",outcome="restored"}', values: 0x19 3x40}
      - {series: 'bloomgauge_store_rollbacks_total{instance="a",outcome="lost"}', values: 0x60}
      - {series: 'bloomgauge_store_rollbacks_total{instance="b",outcome="unconfirmed"}', values: 0x19 1x40}
      - {series: 'bloomgauge_store_rollbacks_total{instance="new",outcome="lost"}', values: _x20 1x40}
      - {series: 'bloomgauge_store_rollbacks_total{instance="gap",outcome="lost"}', values: 1x16 _x30 1x13}
      - *up
    promql_expr_test:
      - {eval_time: 19m, expr: *firing}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeStoreWentBack",severity="critical",instance="b"}'}
          - {value: 1, labels: '{alertname="BloomgaugeStoreWentBack",severity="critical",instance="new"}'}
      - {eval_time: 36m, expr: *firing}
      - {eval_time: 50m, expr: *firing}

  - name: memory warns when it stays high, not during a rebuild
    interval: 1m
    input_series:
      - {series: 'bloomgauge_memory_limit_bytes{instance="a"}', values: 100x29 200x10}
      - {series: 'bloomgauge_memory_used_bytes{instance="a"}', values: 50x9 85x30}
      - {series: 'bloomgauge_memory_limit_bytes{instance="b"}', values: 100x40}
      - {series: 'bloomgauge_memory_used_bytes{instance="b"}', values: 79x21 95x4 79x15}
      - *up
    promql_expr_test:
      - {eval_time: 24m, expr: *firing}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeMemoryLow",severity="warning",instance="a"}'}
      - {eval_time: 30m, expr: *firing}

  - name: the first snapshot failure ever pages, and so does a file that stays unwritable
    interval: 1m
    input_series:
      - {series: 'bloomgauge_storage_failures_total{instance="a",operation="snapshot"}', values: 0x4 1x25}
      - {series: 'bloomgauge_storage_failures_total{instance="a",operation="journal"}', values: 0x30}
      - {series: 'bloomgauge_storage_failing_files{instance="a"}', values: 0x30}
      - {series: 'bloomgauge_storage_failures_total{instance="b",operation="snapshot"}', values: 3x30}
      - {series: 'bloomgauge_storage_failing_files{instance="b"}', values: 0x30}
      - {series: 'bloomgauge_storage_failing_files{instance="c"}', values: 0x4 1x9 0x15}
      - *up
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeStorageFailing",severity="critical",instance="a"}'}
          - {value: 1, labels: '{alertname="BloomgaugeStorageFailing",severity="critical",instance="c"}'}
      - {eval_time: 16m, expr: *firing}

  - name: a skip log that drops records warns
    interval: 1m
    input_series:
      - {series: 'bloomgauge_skip_log_dropped_total{instance="a"}', values: 0x4 500x25}
      - {series: 'bloomgauge_skip_log_dropped_total{instance="b"}', values: 9x4 0x25}
      - *up
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeSkipLogDropping",severity="warning",instance="a"}'}
      - {eval_time: 16m, expr: *firing}

  - name: a skip log under a day warns only once it has wrapped
    interval: 1m
    input_series:
      - {series: 'bloomgauge_skip_log_span_seconds{instance="a",part="plain"}', values: 5400x60}
      - {series: 'bloomgauge_skip_log_wrapped{instance="a",part="plain"}', values: 0x9 1x50}
      - {series: 'bloomgauge_skip_log_span_seconds{instance="a",part="context"}', values: 5400x60}
      - {series: 'bloomgauge_skip_log_wrapped{instance="a",part="context"}', values: 0x60}
      - {series: 'bloomgauge_skip_log_span_seconds{instance="b",part="plain"}', values: 90000x60}
      - {series: 'bloomgauge_skip_log_wrapped{instance="b",part="plain"}', values: 1x60}
      - *up
    promql_expr_test:
      - {eval_time: 39m, expr: *firing}
    alert_rule_test:
      - eval_time: 40m
        alertname: BloomgaugeSkipLogShort
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, part: plain}
            exp_annotations:
              summary: The plain skip log of a covers only 1h 30m 0s
              description: Older skips cannot be traced. Raise --skip-log-size, or log less.
              runbook_url: docs/runbooks.md#bloomgaugeskiplogshort

  - name: the disk forecast needs exact filters whose growth lasts and has no end in time
    interval: 1m
    input_series:
      # A thousand keys a minute fill 100 MB in under four days.
      - {series: 'bloomgauge_filter_info{instance="a",filter="f",when_full="grow"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="a",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="a",filter="f"}', values: 0+1000x300}
      - {series: 'bloomgauge_storage_free_bytes{instance="a"}', values: 100000000x289 1000000000x10}
      - {series: 'bloomgauge_filter_info{instance="two",filter="f",when_full="grow"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="two",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="two",filter="f"}', values: 0+500x300}
      - {series: 'bloomgauge_storage_free_bytes{instance="two"}', values: 100000000x300}
      - {series: 'bloomgauge_filter_info{instance="two",filter="g",when_full="grow"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="two",filter="g"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="two",filter="g"}', values: 0+500x300}
      - {series: 'bloomgauge_filter_info{instance="long-window",filter="f",when_full="grow"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="long-window",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="long-window",filter="f"}', values: 0+1000x300}
      - {series: 'bloomgauge_window_seconds{instance="long-window",filter="f"}', values: 2592000x300}
      - {series: 'bloomgauge_storage_free_bytes{instance="long-window"}', values: 100000000x300}
      - {series: 'bloomgauge_filter_info{instance="large-capacity",filter="f",when_full="reject"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="large-capacity",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="large-capacity",filter="f"}', values: 0+1000x300}
      - {series: 'bloomgauge_capacity{instance="large-capacity",filter="f"}', values: 100000000x300}
      - {series: 'bloomgauge_storage_free_bytes{instance="large-capacity"}', values: 100000000x300}
      # These stay silent.
      - {series: 'bloomgauge_filter_info{instance="slow",filter="f",when_full="grow"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="slow",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="slow",filter="f"}', values: 0+500x300}
      - {series: 'bloomgauge_storage_free_bytes{instance="slow"}', values: 100000000x300}
      - {series: 'bloomgauge_filter_info{instance="short-window",filter="f",when_full="grow"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="short-window",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="short-window",filter="f"}', values: 0+1000x300}
      - {series: 'bloomgauge_window_seconds{instance="short-window",filter="f"}', values: 86400x300}
      - {series: 'bloomgauge_storage_free_bytes{instance="short-window"}', values: 100000000x300}
      - {series: 'bloomgauge_filter_info{instance="small-capacity",filter="f",when_full="reject"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="small-capacity",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="small-capacity",filter="f"}', values: 0+1000x300}
      - {series: 'bloomgauge_capacity{instance="small-capacity",filter="f"}', values: 1000000x300}
      - {series: 'bloomgauge_storage_free_bytes{instance="small-capacity"}', values: 100000000x300}
      - {series: 'bloomgauge_filter_info{instance="bulk-loaded",filter="f",when_full="grow"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="bulk-loaded",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="bulk-loaded",filter="f"}', values: 0x59 5000000x240}
      - {series: 'bloomgauge_storage_free_bytes{instance="bulk-loaded"}', values: 100000000x300}
      - {series: 'bloomgauge_filter_info{instance="in-memory",filter="f",when_full="grow"}', values: 1x300}
      - {series: 'bloomgauge_filter_disk_bytes{instance="in-memory",filter="f"}', values: 0x300}
      - {series: 'bloomgauge_items{instance="in-memory",filter="f"}', values: 0+1000x300}
      - {series: 'bloomgauge_items{instance="bloom",filter="f"}', values: 0+1000x300}
      - {series: 'bloomgauge_storage_free_bytes{instance="bloom"}', values: 100000000x300}
      - *up
    promql_expr_test:
      - {eval_time: 115m, expr: *firing}
      - eval_time: 190m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeDiskForecast",severity="warning",instance="a"}'}
          - {value: 1, labels: '{alertname="BloomgaugeDiskForecast",severity="warning",instance="two"}'}
          - {value: 1, labels: '{alertname="BloomgaugeDiskForecast",severity="warning",instance="long-window"}'}
          - {value: 1, labels: '{alertname="BloomgaugeDiskForecast",severity="warning",instance="large-capacity"}'}
      - {eval_time: 291m, expr: 'ALERTS{instance="a"}'}

  - name: a damaged run pages at once, and failing work on runs warns if it lasts
    interval: 1m
    input_series:
      - {series: 'bloomgauge_runs_damaged{instance="a",filter="damaged"}', values: 0x9 1x19 0x10}
      - {series: 'bloomgauge_runs_failing{instance="a",filter="failing"}', values: 0x9 1x4 0 1x13 0x10}
      - {series: 'bloomgauge_runs_damaged{instance="a",filter="blip"}', values: 0x40}
      - {series: 'bloomgauge_runs_failing{instance="a",filter="blip"}', values: 0x9 1 0x29}
      - *up
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeRunDamaged",severity="critical",instance="a",filter="damaged"}'}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeRunDamaged",severity="critical",instance="a",filter="damaged"}'}
          - {value: 1, labels: '{alertname="BloomgaugeRunsFailing",severity="warning",instance="a",filter="failing"}'}
      - {eval_time: 36m, expr: *firing}

  - name: down names the sidecar that stopped or never finished loading
    interval: 1m
    input_series:
      - *up
      - {series: 'up{job="bloomgauge",instance="stopped"}', values: 1x4 0x9 1x5}
      - {series: 'up{job="bloomgauge",instance="restarted"}', values: 1x6 0 0 1x11}
      - {series: 'up{job="bloomgauge",instance="loading"}', values: 1x20}
      - {series: 'bloomgauge_ready{job="bloomgauge",instance="loading"}', values: 1x4 0x9 1x5}
      - {series: 'up{job="other",instance="other"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 7m, expr: *firing}
      - eval_time: 8m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeDown",severity="critical",instance="stopped"}'}
          - {value: 1, labels: '{alertname="BloomgaugeDown",severity="critical",instance="loading"}'}
      - {eval_time: 15m, expr: *firing}

  - name: absent waits for the last target to go
    interval: 1m
    input_series:
      - {series: 'up{job="bloomgauge",instance="a"}', values: 1 stale}
      - {series: 'up{job="bloomgauge",instance="b"}', values: 1x14 stale}
      - {series: 'up{job="other",instance="other"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 24m, expr: *firing}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeAbsent",severity="critical"}'}
