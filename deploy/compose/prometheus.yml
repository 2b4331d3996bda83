global:
  scrape_interval: 15s
  evaluation_interval: 1m
rule_files: [rules.yml]
scrape_configs:
  - job_name: bloomgauge
    static_configs:
      - targets: ["bloomgauge:9471"] # The metrics listener, which asks for no token.
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
