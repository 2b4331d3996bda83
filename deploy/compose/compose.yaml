# Run ./make-secrets once, then: docker compose up --detach
name: bloomgauge

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  bloomgauge:
    <<: *service
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    read_only: true
    mem_limit: 1g # Filters and caches get 75% of it.
    environment:
      BLOOMGAUGE_TOKEN_FILE: /run/secrets/token
    secrets: [token]
    ports: ["127.0.0.1:9470:9470"]
    volumes: ["bloomgauge:/var/lib/bloomgauge"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    read_only: true
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../alerts/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    read_only: true
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ../../alerts/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    secrets: [grafana-password]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/bloomgauge.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/bloomgauge.yml:ro
      - ../../dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  token: {file: secrets/token}
  grafana-password: {file: secrets/grafana-password}

volumes:
  bloomgauge:
  prometheus:
  alertmanager:
  grafana:
