apiVersion: 1
providers:
  - name: bloomgauge
    type: file
    folder: bloomgauge
    options: {path: /etc/grafana/dashboards}
