{{- if .Values.dashboards.enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "bloomgauge.metadata" (dict "root" . "suffix" "-dashboards" "labels" .Values.dashboards.labels) }}
data:
  {{- /* Grafana's sidecar writes every chart's files into one folder, hence the prefix. */}}
  {{- range $path, $json := .Files.Glob "files/dashboards/*.json" }}
  bloomgauge-{{ base $path }}: |
    {{- toString $json | nindent 4 }}
  {{- end }}
{{- end }}
