apiVersion: v1
kind: ConfigMap
{{ include "bloomgauge.metadata" (dict "root" .) }}
data:
  config.json: |
    {{- toPrettyJson .Values.config | nindent 4 }}
