{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "bloomgauge.tokenSecret" .) -}}
apiVersion: v1
kind: Secret
{{ include "bloomgauge.metadata" (dict "root" . "suffix" "-token") }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $installed | quote }}
{{- end }}
