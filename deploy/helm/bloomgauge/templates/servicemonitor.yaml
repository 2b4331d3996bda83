{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "bloomgauge.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "bloomgauge.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      relabelings:
        # The rules look for this job, whatever the release is called.
        - {action: replace, targetLabel: job, replacement: bloomgauge}
        # The pod's API address. Unlike its IP it outlasts a restart, and so do the forecasts.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
          replacement: "${1}.{{ include "bloomgauge.name" . }}-pods.{{ .Release.Namespace }}.svc:9470"
{{- end }}
