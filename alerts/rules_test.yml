# promtool test rules alerts/rules_test.yml
#
# Each case lists every alert that fires, so the healthy series beside the sick one are shown to
# be silent too. Most alerts end ten minutes after their cause. Cases that take weeks are in
# tests/e2e/test_alert_pace.py.
rule_files: [rules.yml]
group_eval_order: [bloomgauge-filters, bloomgauge-service]

tests:
  - name: saturation warns, then pages, only where the filter cannot make room
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="f",source="local",type="filter",when_full="saturate"}', values: 1x55}
      - {series: 'bloomgauge_capacity{instance="a",filter="f",source="local"}', values: 100x55}
      - {series: 'bloomgauge_items{instance="a",filter="f",source="local"}', values: 79x9 80x9 100x9 10x25}
      - {series: 'bloomgauge_filter_info{instance="b",filter="f",source="local",type="filter",when_full="saturate"}', values: 1x55}
      - {series: 'bloomgauge_capacity{instance="b",filter="f",source="local"}', values: 100x55}
      - {series: 'bloomgauge_items{instance="b",filter="f",source="local"}', values: 79x55}
      - {series: 'bloomgauge_filter_info{instance="a",filter="grows",source="local",type="filter",when_full="grow"}', values: 1x55}
      - {series: 'bloomgauge_capacity{instance="a",filter="grows",source="local"}', values: 100x55}
      - {series: 'bloomgauge_items{instance="a",filter="grows",source="local"}', values: 101x55}
      - {series: 'bloomgauge_filter_info{instance="a",filter="rotates",source="local",type="filter",when_full="rotate"}', values: 1x55}
      - {series: 'bloomgauge_capacity{instance="a",filter="rotates",source="local"}', values: 100x55}
      - {series: 'bloomgauge_items{instance="a",filter="rotates",source="local"}', values: 101x55}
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
          - {value: 1, labels: '{alertname="BloomgaugeSaturationImminent",severity="critical",instance="a",filter="f"}'}
          - {value: 1, labels: '{alertname="BloomgaugeSaturated",severity="critical",instance="a",filter="f"}'}
      - {eval_time: 41m, expr: *firing}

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
          - exp_labels: {severity: warning, instance: a, pod: p, filter: f, source: "redis:6379", type: filter, home: watched, place: "redis:6379"}
            exp_annotations:
              summary: The watched filter f at redis:6379 is 85% full
              description: In the Redis at redis:6379, reserve a larger filter, add the keys to it from their source, and RENAME it over this one.
              dashboard_url: /d/bloomgauge-filter?var-job=&var-instance=a&var-filter=f&var-source=redis%3A6379
              runbook_url: docs/runbooks.md#bloomgaugesaturationnear

  - name: the forecast needs a level and a lasting trend
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="filling",source="local",type="filter",when_full="reject"}', values: 1x315}
      - {series: 'bloomgauge_capacity{instance="a",filter="filling",source="local"}', values: 10000x289 40000x25}
      - {series: 'bloomgauge_items{instance="a",filter="filling",source="local"}', values: 6160+1x315}
      - {series: 'bloomgauge_filter_info{instance="a",filter="slow",source="local",type="filter",when_full="reject"}', values: 1x315}
      - {series: 'bloomgauge_capacity{instance="a",filter="slow",source="local"}', values: 100000x315}
      - {series: 'bloomgauge_items{instance="a",filter="slow",source="local"}', values: 60000+1x315}
      - {series: 'bloomgauge_filter_info{instance="a",filter="low",source="local",type="filter",when_full="reject"}', values: 1x315}
      - {series: 'bloomgauge_capacity{instance="a",filter="low",source="local"}', values: 10000x315}
      - {series: 'bloomgauge_items{instance="a",filter="low",source="local"}', values: 0+5x315}
      - {series: 'bloomgauge_filter_info{instance="a",filter="bulk-loaded",source="local",type="filter",when_full="reject"}', values: 1x315}
      - {series: 'bloomgauge_capacity{instance="a",filter="bulk-loaded",source="local"}', values: 100000x315}
      - {series: 'bloomgauge_items{instance="a",filter="bulk-loaded",source="local"}', values: 0x59 60000+1x255}
      - {series: 'bloomgauge_filter_info{instance="a",filter="windowed",source="local",type="filter",when_full="reject"}', values: 1x315}
      - {series: 'bloomgauge_capacity{instance="a",filter="windowed",source="local"}', values: 10000x315}
      - {series: 'bloomgauge_items{instance="a",filter="windowed",source="local"}', values: 6160+1x315}
      - {series: 'bloomgauge_window_seconds{instance="a",filter="windowed",source="local"}', values: 86400x315}
      - *up
    promql_expr_test:
      - {eval_time: 2h, expr: *firing}
      - eval_time: 4h
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeSaturationForecast",severity="warning",instance="a",filter="filling"}'}
      - eval_time: 4h
        expr: round(bloomgauge:time_to_saturation_seconds{filter="filling"} / 3600)
        exp_samples: [{value: 60, labels: '{instance="a",filter="filling",source="local"}'}]
      - {eval_time: 301m, expr: *firing}

  - name: the estimated rate pages once it is over the target
    interval: 1m
    input_series:
      - {series: 'bloomgauge_target_fp_ratio{instance="a",filter="f",source="local"}', values: 0.01x35}
      - {series: 'bloomgauge_estimated_fp_ratio{instance="a",filter="f",source="local"}', values: 0.009x4 0.011x4 0x25}
      - {series: 'bloomgauge_target_fp_ratio{instance="b",filter="f",source="local"}', values: 0.01x35}
      - {series: 'bloomgauge_estimated_fp_ratio{instance="b",filter="f",source="local"}', values: 0.0098x35}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="f",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="f",source="local"}', values: 0x90}
      - *up
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeEstimatedFpOverTarget",severity="critical",instance="a",filter="f"}'}
      - {eval_time: 21m, expr: *firing}

  - name: the measured rate pages on evidence, never on chance
    interval: 1m
    input_series:
      # 100 false positives in 10,000, then 300, then a rotate leaves no measurement.
      - {series: 'bloomgauge_target_fp_ratio{instance="a",filter="f",source="local"}', values: 0.01x55}
      - {series: 'bloomgauge_measured_fp_ratio{instance="a",filter="f",source="local"}', values: 0.01x14 0.03x14 stale}
      - {series: 'bloomgauge_measured_fp_lower_ratio{instance="a",filter="f",source="local"}', values: 0.0082x14 0.0268x14 stale}
      # 500 in 40,000: five standard deviations over.
      - {series: 'bloomgauge_target_fp_ratio{instance="b",filter="unlucky",source="local"}', values: 0.01x55}
      - {series: 'bloomgauge_measured_fp_ratio{instance="b",filter="unlucky",source="local"}', values: 0.0125x55}
      - {series: 'bloomgauge_measured_fp_lower_ratio{instance="b",filter="unlucky",source="local"}', values: 0.01146x55}
      # 2 in 100.
      - {series: 'bloomgauge_target_fp_ratio{instance="b",filter="quiet",source="local"}', values: 0.001x55}
      - {series: 'bloomgauge_measured_fp_ratio{instance="b",filter="quiet",source="local"}', values: 0.02x55}
      - {series: 'bloomgauge_measured_fp_lower_ratio{instance="b",filter="quiet",source="local"}', values: 0.0055x55}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="f",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="unlucky",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="quiet",source="local"}', values: 0x90}
      - *up
    promql_expr_test:
      - {eval_time: 24m, expr: *firing}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeMeasuredFpOverTarget",severity="critical",instance="a",filter="f"}'}
      - {eval_time: 41m, expr: *firing}

  - name: stale keys warn and never page, even far over the target
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="c",source="local",type="cache",when_full="saturate"}', values: 1x75}
      - {series: 'bloomgauge_capacity{instance="a",filter="c",source="local"}', values: 100x75}
      - {series: 'bloomgauge_cache_entries{instance="a",filter="c",source="local"}', values: 30x75}
      - {series: 'bloomgauge_cache_hits{instance="a",filter="c",source="local"}', values: 0x75}
      - {series: 'bloomgauge_items{instance="a",filter="c",source="local"}', values: 70x19 300x19 30x35}
      - {series: 'bloomgauge_saturation_ratio{instance="a",filter="c",source="local"}', values: 0.7x19 3x19 0.3x35}
      - {series: 'bloomgauge_target_fp_ratio{instance="a",filter="c",source="local"}', values: 0.01x75}
      - {series: 'bloomgauge_estimated_fp_ratio{instance="a",filter="c",source="local"}', values: 0.002x19 0.4x19 0x35}
      - {series: 'bloomgauge_measured_fp_ratio{instance="a",filter="c",source="local"}', values: _x20 0.4x19 stale}
      - {series: 'bloomgauge_measured_fp_lower_ratio{instance="a",filter="c",source="local"}', values: _x20 0.39x19 stale}
      - {series: 'bloomgauge_filter_info{instance="b",filter="c",source="local",type="cache",when_full="grow"}', values: 1x75}
      - {series: 'bloomgauge_capacity{instance="b",filter="c",source="local"}', values: 100x75}
      - {series: 'bloomgauge_cache_entries{instance="b",filter="c",source="local"}', values: 30x75}
      - {series: 'bloomgauge_items{instance="b",filter="c",source="local"}', values: 95x75}
      - {series: 'bloomgauge_saturation_ratio{instance="b",filter="c",source="local"}', values: 0.95x75}
      - *up
    promql_expr_test:
      - {eval_time: 34m, expr: *firing}
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeCacheStale",severity="warning",instance="a",filter="c"}'}
      - {eval_time: 51m, expr: *firing}

  - name: a cache that is full of live keys pages
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="c",source="local",type="cache",when_full="saturate"}', values: 1x20}
      - {series: 'bloomgauge_capacity{instance="a",filter="c",source="local"}', values: 100x20}
      - {series: 'bloomgauge_cache_entries{instance="a",filter="c",source="local"}', values: 100x20}
      - {series: 'bloomgauge_items{instance="a",filter="c",source="local"}', values: 105x20}
      - {series: 'bloomgauge_saturation_ratio{instance="a",filter="c",source="local"}', values: 1.05x20}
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
      - {series: 'bloomgauge_window_seconds{instance="a",filter="f",source="local"}', values: 600x75}
      - {series: 'bloomgauge_retention_seconds{instance="a",filter="f",source="local"}', values: 600x9 480+60x2 480+60x2 600x60}
      - {series: 'bloomgauge_window_seconds{instance="b",filter="f",source="local"}', values: 600x75}
      - {series: 'bloomgauge_retention_seconds{instance="b",filter="f",source="local"}', values: 600x75}
      - {series: 'bloomgauge_retention_seconds{instance="b",filter="no-window",source="local"}', values: 5x75}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="f",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="f",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="no-window",source="local"}', values: 0x90}
      - *up
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeRetentionCutShort",severity="warning",instance="a",filter="f"}'}
      - {eval_time: 61m, expr: *firing}

  - name: a refused write pages, even before the filter's first scrape
    interval: 1m
    input_series:
      - {series: 'bloomgauge_refusals_total{instance="a",filter="f",source="local"}', values: 0x9 1x35}
      - {series: 'bloomgauge_refusals_total{instance="a",filter="new",source="local"}', values: _x10 1x35}
      - {series: 'bloomgauge_health{instance="a",filter="new",source="local"}', values: _x10 2x4 0x30}
      - {series: 'bloomgauge_refusals_total{instance="b",filter="long-ago",source="local"}', values: 7x45}
      - {series: 'bloomgauge_health{instance="b",filter="long-ago",source="local"}', values: 0x45}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="f",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="new",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="long-ago",source="local"}', values: 0x90}
      - *up
    promql_expr_test:
      - {eval_time: 1m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeWritesRefused",severity="critical",instance="a",filter="f"}'}
          - {value: 1, labels: '{alertname="BloomgaugeWritesRefused",severity="critical",instance="a",filter="new"}'}
      - {eval_time: 27m, expr: *firing}

  - name: a damaged filter pages, and an unapplied config entry warns
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="f",source="local"}', values: 0x4 1x9 0x20}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="f",source="local"}', values: 0x35}
      - {series: 'bloomgauge_config_unapplied{instance="a",filter="g",source="local"}', values: _x5 1x9 stale}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="g",source="local"}', values: 0x90}
      - *up
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeFilterUnavailable",severity="critical",instance="a",filter="f"}'}
          - {value: 1, labels: '{alertname="BloomgaugeConfigUnapplied",severity="warning",instance="a",filter="g"}'}
      - {eval_time: 26m, expr: *firing}

  - name: a Redis that stays down is named, and one that only restarts is not
    interval: 1m
    input_series:
      - {series: 'bloomgauge_source_up{instance="a",source="one:6379",role="watch"}', values: 1x4 0x9 1x20}
      - {series: 'bloomgauge_source_up{instance="a",source="two:6379",role="store"}', values: 1x8 0 1x24}
      - *up
    promql_expr_test:
      - {eval_time: 7m, expr: *firing}
      - eval_time: 10m
        expr: count without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeSourceDown",severity="warning",instance="a",source="one:6379",role="watch"}'}
      - {eval_time: 26m, expr: *firing}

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
      - {series: 'bloomgauge_memory_limit_bytes{instance="a"}', values: 100x29 200x25}
      - {series: 'bloomgauge_memory_used_bytes{instance="a"}', values: 50x9 85x45}
      - {series: 'bloomgauge_memory_limit_bytes{instance="b"}', values: 100x55}
      - {series: 'bloomgauge_memory_used_bytes{instance="b"}', values: 79x21 95x4 79x30}
      - *up
    promql_expr_test:
      - {eval_time: 24m, expr: *firing}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeMemoryLow",severity="warning",instance="a"}'}
      - {eval_time: 41m, expr: *firing}

  - name: the first snapshot failure ever pages, and so does a file that stays unwritable
    interval: 1m
    input_series:
      - {series: 'bloomgauge_storage_failures_total{instance="a",operation="snapshot"}', values: 0x4 1x40}
      - {series: 'bloomgauge_storage_failures_total{instance="a",operation="journal"}', values: 0x45}
      - {series: 'bloomgauge_storage_failing_files{instance="a"}', values: 0x45}
      - {series: 'bloomgauge_storage_failures_total{instance="b",operation="snapshot"}', values: 3x45}
      - {series: 'bloomgauge_storage_failing_files{instance="b"}', values: 0x45}
      - {series: 'bloomgauge_storage_failing_files{instance="c"}', values: 0x4 1x9 0x30}
      - *up
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeStorageFailing",severity="critical",instance="a"}'}
          - {value: 1, labels: '{alertname="BloomgaugeStorageFailing",severity="critical",instance="c"}'}
      - {eval_time: 27m, expr: *firing}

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
              dashboard_url: /d/bloomgauge-service?var-job=&var-instance=a
              runbook_url: docs/runbooks.md#bloomgaugeskiplogshort

  - name: the disk forecast needs exact filters whose growth lasts and has no end in time
    interval: 1m
    input_series:
      # A thousand keys a minute fill 75 MB in under three days.
      - {series: 'bloomgauge_filter_info{instance="a",filter="f",source="local",type="filter",when_full="grow"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="a",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="a",filter="f",source="local"}', values: 0+1000x315}
      - {series: 'bloomgauge_storage_free_bytes{instance="a"}', values: 75000000x289 1000000000x25}
      - {series: 'bloomgauge_filter_info{instance="two",filter="f",source="local",type="filter",when_full="grow"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="two",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="two",filter="f",source="local"}', values: 0+500x315}
      - {series: 'bloomgauge_storage_free_bytes{instance="two"}', values: 75000000x315}
      - {series: 'bloomgauge_filter_info{instance="two",filter="g",source="local",type="filter",when_full="grow"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="two",filter="g",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="two",filter="g",source="local"}', values: 0+500x315}
      - {series: 'bloomgauge_filter_info{instance="long-window",filter="f",source="local",type="filter",when_full="grow"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="long-window",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="long-window",filter="f",source="local"}', values: 0+1000x315}
      - {series: 'bloomgauge_window_seconds{instance="long-window",filter="f",source="local"}', values: 2592000x315}
      - {series: 'bloomgauge_storage_free_bytes{instance="long-window"}', values: 75000000x315}
      - {series: 'bloomgauge_filter_info{instance="large-capacity",filter="f",source="local",type="filter",when_full="reject"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="large-capacity",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="large-capacity",filter="f",source="local"}', values: 0+1000x315}
      - {series: 'bloomgauge_capacity{instance="large-capacity",filter="f",source="local"}', values: 100000000x315}
      - {series: 'bloomgauge_storage_free_bytes{instance="large-capacity"}', values: 75000000x315}
      # These stay silent.
      - {series: 'bloomgauge_filter_info{instance="slow",filter="f",source="local",type="filter",when_full="grow"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="slow",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="slow",filter="f",source="local"}', values: 0+500x315}
      - {series: 'bloomgauge_storage_free_bytes{instance="slow"}', values: 75000000x315}
      - {series: 'bloomgauge_filter_info{instance="short-window",filter="f",source="local",type="filter",when_full="grow"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="short-window",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="short-window",filter="f",source="local"}', values: 0+1000x315}
      - {series: 'bloomgauge_window_seconds{instance="short-window",filter="f",source="local"}', values: 86400x315}
      - {series: 'bloomgauge_storage_free_bytes{instance="short-window"}', values: 75000000x315}
      - {series: 'bloomgauge_filter_info{instance="small-capacity",filter="f",source="local",type="filter",when_full="reject"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="small-capacity",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="small-capacity",filter="f",source="local"}', values: 0+1000x315}
      - {series: 'bloomgauge_capacity{instance="small-capacity",filter="f",source="local"}', values: 1000000x315}
      - {series: 'bloomgauge_storage_free_bytes{instance="small-capacity"}', values: 75000000x315}
      - {series: 'bloomgauge_filter_info{instance="bulk-loaded",filter="f",source="local",type="filter",when_full="grow"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="bulk-loaded",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="bulk-loaded",filter="f",source="local"}', values: 0x59 5000000x255}
      - {series: 'bloomgauge_storage_free_bytes{instance="bulk-loaded"}', values: 75000000x315}
      - {series: 'bloomgauge_filter_info{instance="in-memory",filter="f",source="local",type="filter",when_full="grow"}', values: 1x315}
      - {series: 'bloomgauge_filter_disk_bytes{instance="in-memory",filter="f",source="local"}', values: 0x315}
      - {series: 'bloomgauge_items{instance="in-memory",filter="f",source="local"}', values: 0+1000x315}
      - {series: 'bloomgauge_items{instance="bloom",filter="f",source="local"}', values: 0+1000x315}
      - {series: 'bloomgauge_storage_free_bytes{instance="bloom"}', values: 75000000x315}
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
      - {eval_time: 302m, expr: 'ALERTS{instance="a"}'}

  - name: a damaged run pages at once, and failing work on runs warns if it lasts
    interval: 1m
    input_series:
      - {series: 'bloomgauge_runs_damaged{instance="a",filter="damaged",source="local"}', values: 0x9 1x19 0x25}
      - {series: 'bloomgauge_runs_failing{instance="a",filter="failing",source="local"}', values: 0x9 1x4 0 1x13 0x25}
      - {series: 'bloomgauge_runs_damaged{instance="a",filter="blip",source="local"}', values: 0x55}
      - {series: 'bloomgauge_runs_failing{instance="a",filter="blip",source="local"}', values: 0x9 1 0x44}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="damaged",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="failing",source="local"}', values: 0x90}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="blip",source="local"}', values: 0x90}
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
      - {eval_time: 47m, expr: *firing}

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

  - name: keys are lost only if a restart took them
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{instance="a"}', values: 100x9 stale _x5 200x80}
      - {series: 'bloomgauge_ready{instance="a"}', values: 1x9 stale _x5 1x80}
      - {series: 'bloomgauge_storage_bytes{instance="a"}', values: 1x9 stale _x5 1x80}
      - {series: 'bloomgauge_distinct_keys{instance="a",filter="gone",source="local"}', values: 500x9 stale}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="gone",source="local"}', values: 0x9 stale}
      - {series: 'bloomgauge_distinct_keys{instance="a",filter="emptied",source="local"}', values: 500x9 stale _x5 0x9 500x70}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="emptied",source="local"}', values: 0x9 stale _x5 0x80}
      - {series: 'bloomgauge_distinct_keys{instance="a",filter="kept",source="local"}', values: 500x9 stale _x5 500x80}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="kept",source="local"}', values: 0x9 stale _x5 0x80}
      - {series: 'bloomgauge_distinct_keys{instance="a",filter="deleted-before",source="local"}', values: 500x7 stale}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="deleted-before",source="local"}', values: 0x7 stale}
      - {series: 'bloomgauge_distinct_keys{instance="a",filter="reset-after",source="local"}', values: 500x9 stale _x5 500x3 0x76}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="reset-after",source="local"}', values: 0x9 stale _x5 0x80}
      - *up
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 22m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeKeysLost",severity="critical",instance="a",filter="gone"}'}
          - {value: 1, labels: '{alertname="BloomgaugeKeysLost",severity="critical",instance="a",filter="emptied"}'}
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeKeysLost",severity="critical",instance="a",filter="gone"}'}
      - {eval_time: 90m, expr: *firing}

  - name: a watched filter that goes or shrinks warns, unless it is only out of sight
    interval: 1m
    input_series:
      - {series: 'bloomgauge_source_up{instance="a",source="r",role="watch"}', values: 1x40}
      - {series: 'bloomgauge_items{instance="a",filter="deleted",source="r"}', values: 500x9 stale}
      - {series: 'bloomgauge_filter_info{instance="a",filter="deleted",source="r",type="filter",kind="bloom",when_full="grow"}', values: 1x9 stale}
      - {series: 'bloomgauge_items{instance="a",filter="renamed.new",source="r"}', values: 500x9 stale}
      - {series: 'bloomgauge_filter_info{instance="a",filter="renamed.new",source="r",type="filter",kind="bloom",when_full="grow"}', values: 1x9 stale}
      - {series: 'bloomgauge_items{instance="a",filter="recreated",source="r"}', values: 500x9 3x30}
      - {series: 'bloomgauge_filter_info{instance="a",filter="recreated",source="r",type="filter",kind="bloom",when_full="grow"}', values: 1x40}
      - {series: 'bloomgauge_items{instance="a",filter="found-late",source="r"}', values: 500x9 stale _x4 500x25}
      - {series: 'bloomgauge_filter_info{instance="a",filter="found-late",source="r",type="filter",kind="bloom",when_full="grow"}', values: 1x9 stale _x4 1x25}
      - {series: 'bloomgauge_items{instance="a",filter="drained",source="r"}', values: 500x9 3x30}
      - {series: 'bloomgauge_filter_info{instance="a",filter="drained",source="r",type="filter",kind="cuckoo",when_full="grow"}', values: 1x40}
      - {series: 'process_start_time_seconds{instance="restarted"}', values: 1x9 2x30}
      - {series: 'bloomgauge_source_up{instance="restarted",source="r",role="watch"}', values: 1x40}
      - {series: 'bloomgauge_items{instance="restarted",filter="f",source="r"}', values: 500x9 stale}
      - {series: 'bloomgauge_filter_info{instance="restarted",filter="f",source="r"}', values: 1x9 stale}
      - {series: 'bloomgauge_source_up{instance="a",source="crowded",role="watch"}', values: 1x40}
      - {series: 'bloomgauge_watch_over_limit{instance="a",source="crowded"}', values: 0x9 1x30}
      - {series: 'bloomgauge_items{instance="a",filter="left-out",source="crowded"}', values: 500x9 stale}
      - {series: 'bloomgauge_filter_info{instance="a",filter="left-out",source="crowded",type="filter",kind="bloom",when_full="grow"}', values: 1x9 stale}
      - *up
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeWatchedKeysLost",severity="warning",instance="a",filter="deleted"}'}
          - {value: 1, labels: '{alertname="BloomgaugeWatchedKeysLost",severity="warning",instance="a",filter="recreated"}'}
          - {value: 1, labels: '{alertname="BloomgaugeWatchOverLimit",severity="warning",instance="a"}'}

  - name: a store that is down is one page, and its filters have time to catch up
    interval: 1m
    input_series:
      - {series: 'bloomgauge_source_up{instance="a",source="s",role="store"}', values: 1x9 0x19 1x30}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="f",source="s"}', values: 0x9 1x21 0x28}
      - {series: 'bloomgauge_adds_total{instance="a",filter="f",source="s"}', values: 0x60}
      - {series: 'bloomgauge_http_responses_total{instance="a",code="5xx"}', values: 0x9 100+100x21 2200x28}
      - {series: 'bloomgauge_source_up{instance="b",source="s",role="store"}', values: 1x9 0x19 1x30}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="f",source="s"}', values: 0x9 1x21 0x28}
      - {series: 'bloomgauge_adds_total{instance="b",filter="f",source="s"}', values: 0x60}
      - {series: 'bloomgauge_http_responses_total{instance="b",code="5xx"}', values: 0x9 100+100x21 2200x28}
      - *up
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 28m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeStoreDown",severity="critical"}'}
      - eval_time: 36m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeStoreDown",severity="critical"}'}
      - {eval_time: 41m, expr: *firing}

  - name: a page holds through a restart
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="f",source="local",type="filter",kind="bloom",when_full="saturate"}', values: 1x9 stale _x8 1x20}
      - {series: 'bloomgauge_target_fp_ratio{instance="a",filter="f",source="local"}', values: 0.01x9 stale _x8 0.01x20}
      - {series: 'bloomgauge_estimated_fp_ratio{instance="a",filter="f",source="local"}', values: 0.8x9 stale _x8 0.8x20}
      - *up
    promql_expr_test:
      - {eval_time: 0m, expr: *firing}
      - eval_time: 18m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeEstimatedFpOverTarget",severity="critical",instance="a",filter="f"}'}
      - eval_time: 19m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeEstimatedFpOverTarget",severity="critical",instance="a",filter="f"}'}

  - name: errors page and slow answers warn, but not a few of them, nor claims that wait
    interval: 1m
    input_series:
      - {series: 'bloomgauge_http_responses_total{instance="a",code="2xx"}', values: 0+90x40}
      - {series: 'bloomgauge_http_responses_total{instance="a",code="5xx"}', values: 0+10x40}
      - {series: 'bloomgauge_http_responses_total{instance="b",code="2xx"}', values: 0+99x40}
      - {series: 'bloomgauge_http_responses_total{instance="b",code="5xx"}', values: 0+1x40}
      - {series: 'bloomgauge_http_request_duration_seconds_count{instance="a",route="/v1/filters/{name}/add"}', values: 0+100x40}
      - {series: 'bloomgauge_http_request_duration_seconds_bucket{instance="a",route="/v1/filters/{name}/add",le="0.25"}', values: 0+90x40}
      - {series: 'bloomgauge_http_request_duration_seconds_count{instance="b",route="/v1/filters/{name}/add"}', values: 0+100x40}
      - {series: 'bloomgauge_http_request_duration_seconds_bucket{instance="b",route="/v1/filters/{name}/add",le="0.25"}', values: 0+99x40}
      - {series: 'bloomgauge_http_request_duration_seconds_count{instance="b",route="/v1/filters/{name}/claim"}', values: 0+100x40}
      - {series: 'bloomgauge_http_request_duration_seconds_bucket{instance="b",route="/v1/filters/{name}/claim",le="0.25"}', values: 0+0x40}
      - *up
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeErrors",severity="critical",instance="a"}'}
          - {value: 1, labels: '{alertname="BloomgaugeSlow",severity="warning",instance="a"}'}

  - name: leases warn when many expire, in number and in share
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="f",source="local"}', values: 0x60}
      - {series: 'bloomgauge_leases_expired_total{instance="a",filter="f",source="local"}', values: 0+2x60}
      - {series: 'bloomgauge_claims_total{instance="a",filter="f",source="local",result="granted"}', values: 0+10x60}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="busy",source="local"}', values: 0x60}
      - {series: 'bloomgauge_leases_expired_total{instance="a",filter="busy",source="local"}', values: 0+2x60}
      - {series: 'bloomgauge_claims_total{instance="a",filter="busy",source="local",result="granted"}', values: 0+1000x60}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="shared",source="s"}', values: 0x60}
      - {series: 'bloomgauge_adds_total{instance="a",filter="shared",source="s"}', values: 0x60}
      - {series: 'bloomgauge_leases_expired_total{instance="a",filter="shared",source="s"}', values: 0+2x60}
      - {series: 'bloomgauge_claims_total{instance="a",filter="shared",source="s",result="granted"}', values: 0+100x60}
      - {series: 'bloomgauge_filter_unavailable{instance="b",filter="shared",source="s"}', values: 0x60}
      - {series: 'bloomgauge_adds_total{instance="b",filter="shared",source="s"}', values: 0x60}
      - {series: 'bloomgauge_leases_expired_total{instance="b",filter="shared",source="s"}', values: 0+2x60}
      - {series: 'bloomgauge_claims_total{instance="b",filter="shared",source="s",result="granted"}', values: 0+1x60}
      - {series: 'bloomgauge_filter_unavailable{instance="a",filter="idle",source="local"}', values: 0x60}
      - {series: 'bloomgauge_leases_expired_total{instance="a",filter="idle",source="local"}', values: 0 3x59}
      - {series: 'bloomgauge_claims_total{instance="a",filter="idle",source="local",result="granted"}', values: 0 3x59}
      - *up
    promql_expr_test:
      - {eval_time: 30m, expr: *firing}
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeLeasesExpiring",severity="warning",filter="f"}'}

  - name: a quiet reporter and a refused reload warn
    interval: 1m
    input_series:
      - {series: 'bloomgauge_filter_info{instance="a",filter="f",source="app",type="filter",kind="bloom",when_full="grow"}', values: 1x40}
      - {series: 'bloomgauge_report_age_seconds{instance="a",filter="f",source="app"}', values: 0+60x19 30x20}
      - {series: 'bloomgauge_filter_info{instance="a",filter="g",source="app",type="filter",kind="bloom",when_full="grow"}', values: 1x40}
      - {series: 'bloomgauge_report_age_seconds{instance="a",filter="g",source="app"}', values: 590x40}
      - {series: 'bloomgauge_reload_failing{instance="a"}', values: 0x9 1x9 0x20}
      - *up
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeReporterQuiet",severity="warning",instance="a",filter="f"}'}
          - {value: 1, labels: '{alertname="BloomgaugeReloadFailing",severity="warning",instance="a"}'}
      - {eval_time: 31m, expr: *firing}

  - name: a certificate warns at two weeks, and pages at a day
    interval: 1m
    input_series:
      - {series: 'bloomgauge_tls_certificate_expiry_timestamp_seconds{instance="a"}', values: 1200000x20}
      - {series: 'bloomgauge_tls_certificate_expiry_timestamp_seconds{instance="b"}', values: 80000x20}
      - {series: 'bloomgauge_tls_certificate_expiry_timestamp_seconds{instance="c"}', values: 1300000x20}
      - *up
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="BloomgaugeCertificateExpiring",severity="warning",instance="a"}'}
          - {value: 1, labels: '{alertname="BloomgaugeCertificateExpiring",severity="warning",instance="b"}'}
          - {value: 1, labels: '{alertname="BloomgaugeCertificateExpiryImminent",severity="critical",instance="b"}'}
