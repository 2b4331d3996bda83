# Recording and alert rules for the Prometheus job "bloomgauge". Severity critical is a page, and
# warning a ticket. docs/monitoring.md explains the thresholds.
groups:
  - name: bloomgauge-filters
    rules:
      # Keys held by each filter or cache that cannot make room by itself. A cache counts only its
      # live keys: a rebuild clears the stale ones, and they must not page.
      - record: bloomgauge:fixed_keys
        expr: |
          (bloomgauge_cache_entries or bloomgauge_items)
          and ignoring (type, kind, when_full, shared)
          bloomgauge_filter_info{when_full=~"reject|saturate"}

      - record: bloomgauge:fixed_saturation_ratio
        expr: bloomgauge:fixed_keys / (bloomgauge_capacity > 0)

      # By the slower of two trends, so that a bulk load which has ended predicts nothing. Under a
      # window the keys come and go, so a trend means nothing.
      - record: bloomgauge:time_to_saturation_seconds
        expr: |
          clamp_min(bloomgauge_capacity - bloomgauge:fixed_keys, 0)
          / ((
            deriv(bloomgauge:fixed_keys[1h]) < deriv(bloomgauge:fixed_keys[6h])
            or deriv(bloomgauge:fixed_keys[6h])
          ) > 0)
          unless bloomgauge_window_seconds

      # The share of its capacity that stale keys take, for a nearly full cache that will not
      # rebuild by itself.
      - record: bloomgauge:uncleared_stale_ratio
        expr: |
          (bloomgauge_items - bloomgauge:fixed_keys) / bloomgauge_capacity >= 0.1
          and bloomgauge_saturation_ratio >= 0.8

      # How fast each exact filter gains keys, again by the slower of two trends. The keys rise
      # smoothly, whereas the bytes on disk jump with each flush, merge and snapshot.
      - record: bloomgauge:exact_keys_per_second
        expr: |
          (deriv(bloomgauge_items[1h]) < deriv(bloomgauge_items[6h]) or deriv(bloomgauge_items[6h])) > 0
          and bloomgauge_filter_disk_bytes

      # A key takes 18.6 bytes of disk. A filter is left out if its window or its capacity will stop
      # its growth before the disk is full.
      - record: bloomgauge:time_to_full_disk_seconds
        expr: |
          bloomgauge_storage_free_bytes / sum without (filter, source) (
            18.6 * bloomgauge:exact_keys_per_second
            unless 18.6 * bloomgauge:exact_keys_per_second * bloomgauge_window_seconds
              < ignoring (filter, source) group_left bloomgauge_storage_free_bytes
            unless (
              18.6 * (bloomgauge_capacity - bloomgauge_items)
                < ignoring (filter, source) group_left bloomgauge_storage_free_bytes
              and ignoring (type, kind, when_full, shared) bloomgauge_filter_info{when_full!="grow"}
            )
          )

      - alert: BloomgaugeSaturationForecast
        expr: |
          bloomgauge:time_to_saturation_seconds < 7 * 86400
          and bloomgauge:fixed_saturation_ratio >= 0.5
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} will be full in {{ $value | humanizeDuration }}'
          description: It cannot make room by itself. PATCH when_full grow or a larger capacity, which keeps every key.
          runbook_url: docs/runbooks.md#bloomgaugesaturationforecast

      - alert: BloomgaugeSaturationNear
        expr: bloomgauge:fixed_saturation_ratio >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full'
          description: It cannot make room by itself. PATCH when_full grow or a larger capacity now, while that still keeps every key.
          runbook_url: docs/runbooks.md#bloomgaugesaturationnear

      - alert: BloomgaugeSaturated
        expr: bloomgauge:fixed_saturation_ratio >= 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its capacity'
          description: New keys are refused, or raise its false-positive rate. PATCH when_full grow; if that answers 409, rotate it, which forgets its keys.
          runbook_url: docs/runbooks.md#bloomgaugesaturated

      # A cache is left to the saturation and stale alerts, which tell the two causes apart. An exact
      # filter has hits too, but no target to pass.
      - alert: BloomgaugeEstimatedFpOverTarget
        expr: bloomgauge_estimated_fp_ratio > bloomgauge_target_fp_ratio unless bloomgauge_cache_hits
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} has a false-positive rate of {{ $value | humanizePercentage }}, over its target'
          description: That share of new keys reads as seen. PATCH a higher fp_rate with when_full grow to stop the climb, or rotate it, which forgets its keys.
          runbook_url: docs/runbooks.md#bloomgaugeestimatedfpovertarget

      # A healthy filter runs at up to 0.98 of its target, so its measured rate often passes the
      # target by chance. The second line takes about four standard deviations off the rate, which
      # leaves nothing of fewer than eight false positives, and then asks for a further 20%.
      - alert: BloomgaugeMeasuredFpOverTarget
        expr: |
          bloomgauge_measured_fp_ratio
          and 2 * bloomgauge_measured_fp_lower_ratio - bloomgauge_measured_fp_ratio > 1.2 * bloomgauge_target_fp_ratio
          unless bloomgauge:uncleared_stale_ratio
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} measures a false-positive rate of {{ $value | humanizePercentage }}, over its target'
          description: Real lookups show more false positives than chance explains. If the estimated rate is within the target, recreate it with seed "random".
          runbook_url: docs/runbooks.md#bloomgaugemeasuredfpovertarget

      - alert: BloomgaugeCacheStale
        expr: bloomgauge:uncleared_stale_ratio
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Stale keys take {{ $value | humanizePercentage }} of the capacity of {{ $labels.filter }} on {{ $labels.instance }}'
          description: This cache does not rebuild by itself. POST .../rebuild, or PATCH when_full grow. Both keep every value.
          runbook_url: docs/runbooks.md#bloomgaugecachestale

      # Retention climbs between rotations, so its low point is what counts.
      - alert: BloomgaugeRetentionCutShort
        expr: min_over_time(bloomgauge_retention_seconds[30m]) < bloomgauge_window_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} remembered only the last {{ $value | humanizeDuration }} of its window'
          description: Keys arrive faster than its fixed memory holds them. PATCH when_full grow or a larger capacity.
          runbook_url: docs/runbooks.md#bloomgaugeretentioncutshort

      # The second line is for a filter that refused a write before it was first scraped.
      - alert: BloomgaugeWritesRefused
        expr: |
          increase(bloomgauge_refusals_total[5m]) > 0
          or (bloomgauge_refusals_total > 0 and bloomgauge_health == 2 unless bloomgauge_refusals_total offset 5m)
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} is refusing writes'
          description: Clients get 507 for lack of capacity, memory or disk. The advice in its status says which.
          runbook_url: docs/runbooks.md#bloomgaugewritesrefused

      - alert: BloomgaugeFilterUnavailable
        expr: bloomgauge_filter_unavailable == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} answers 503'
          description: Its data is damaged, could not be loaded, or is in a store that is down. The advice in its status says why. Import a backup, or start it afresh.
          runbook_url: docs/runbooks.md#bloomgaugefilterunavailable

      - alert: BloomgaugeRunDamaged
        expr: bloomgauge_runs_damaged == 1
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} has a damaged run'
          description: Requests that need the damaged part answer 503. The advice in its status names the file and the cure.
          runbook_url: docs/runbooks.md#bloomgaugerundamaged

      # Each flush that succeeds clears the gauge for a moment, even while every merge fails.
      - alert: BloomgaugeRunsFailing
        expr: max_over_time(bloomgauge_runs_failing[5m]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.filter }} on {{ $labels.instance }} cannot write or merge its runs'
          description: Its answers are right, but lookups slow down and adds may soon be refused. The advice in its status says whether disk or memory is short.
          runbook_url: docs/runbooks.md#bloomgaugerunsfailing

      - alert: BloomgaugeConfigUnapplied
        expr: bloomgauge_config_unapplied == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The config file entry for {{ $labels.filter }} on {{ $labels.instance }} was not applied'
          description: It serves with its stored settings. The advice in its status says why.
          runbook_url: docs/runbooks.md#bloomgaugeconfigunapplied

  - name: bloomgauge-service
    rules:
      - alert: BloomgaugeSourceDown
        expr: bloomgauge_source_up == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot read Redis at {{ $labels.source }}'
          description: No alert covers the filters watched there, and shared ones answer 503. The source_down event in the log says why.
          runbook_url: docs/runbooks.md#bloomgaugesourcedown

      # The second part is for a sidecar that counted one before it was first scraped.
      - alert: BloomgaugeStoreWentBack
        expr: |
          increase(bloomgauge_store_rollbacks_total{outcome!="restored"}[15m]) > 0
          or (
            bloomgauge_store_rollbacks_total{outcome!="restored"} > 0
            unless last_over_time(bloomgauge_store_rollbacks_total[1d] offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: 'The store at {{ $labels.source }} went back in time, and {{ $labels.instance }} counts writes as {{ $labels.outcome }}'
          description: If lost, a shared filter or cache answers 503 until you choose a cure. If unconfirmed, a few keys may have read as new twice, or a cache was emptied.
          runbook_url: docs/runbooks.md#bloomgaugestorewentback

      - alert: BloomgaugeMemoryLow
        expr: bloomgauge_memory_used_bytes / bloomgauge_memory_limit_bytes >= 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its memory budget'
          description: At the limit, writes that need memory are refused. Raise --max-memory, or delete or bound something.
          runbook_url: docs/runbooks.md#bloomgaugememorylow

      - alert: BloomgaugeDiskForecast
        expr: bloomgauge:time_to_full_disk_seconds < 7 * 86400
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: 'Exact filters will fill the disk of {{ $labels.instance }} in {{ $value | humanizeDuration }}'
          description: Writes are then refused. Enlarge the volume, or give the largest filter a window.
          runbook_url: docs/runbooks.md#bloomgaugediskforecast

      - alert: BloomgaugeStorageFailing
        expr: |
          bloomgauge_storage_failing_files > 0
          or sum without (operation) (increase(bloomgauge_storage_failures_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot write to its data directory'
          description: Writes are refused, or may not survive a restart. Export the filters, then free space or repair the disk.
          runbook_url: docs/runbooks.md#bloomgaugestoragefailing

      - alert: BloomgaugeSkipLogDropping
        expr: increase(bloomgauge_skip_log_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is dropping records from its skip log'
          description: The disk is slow or failing, so some skips cannot be traced. Answers are not affected.
          runbook_url: docs/runbooks.md#bloomgaugeskiplogdropping

      # A log that has not wrapped is young, not short.
      - alert: BloomgaugeSkipLogShort
        expr: bloomgauge_skip_log_span_seconds < 86400 and bloomgauge_skip_log_wrapped == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'The {{ $labels.part }} skip log of {{ $labels.instance }} covers only {{ $value | humanizeDuration }}'
          description: Older skips cannot be traced. Raise --skip-log-size, or log less.
          runbook_url: docs/runbooks.md#bloomgaugeskiplogshort

      - alert: BloomgaugeDown
        expr: up{job="bloomgauge"} == 0 or bloomgauge_ready == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is not serving'
          description: It cannot be scraped, or is still loading its data. No other alert watches its filters meanwhile.
          runbook_url: docs/runbooks.md#bloomgaugedown

      - alert: BloomgaugeAbsent
        expr: absent(up{job="bloomgauge"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no target in the job bloomgauge
          description: Nothing watches the filters. Check the scrape configuration and the job's name.
          runbook_url: docs/runbooks.md#bloomgaugeabsent
