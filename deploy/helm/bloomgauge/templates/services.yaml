apiVersion: v1
kind: Service
{{ include "bloomgauge.metadata" (dict "root" .) }}
spec:
  selector:
    {{- include "bloomgauge.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 9470, targetPort: api}
---
# Names each pod, ready or not. Only this Service has the metrics port, so a pod is scraped once.
apiVersion: v1
kind: Service
{{ include "bloomgauge.metadata" (dict "root" . "suffix" "-pods") }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "bloomgauge.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 9470, targetPort: api}
    - {name: metrics, port: 9471, targetPort: metrics}
