{{- $monitor := .Values.prometheus.podMonitor }}
{{- if $monitor.enabled }}
{{- $isPlain := include "lodestone.httpPort" . | int }}
{{- if not (or $isPlain .Values.prometheus.metricsPort) }}
{{- fail "prometheus.podMonitor has nothing to scrape, since prometheus.metricsPort and prometheus.httpPort are 0: set one of them" }}
{{- end }}
{{- if not $isPlain }}
{{ include "lodestone.metricsReader" . }}
---
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "lodestone.monitorMetadata" (list . $monitor) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "lodestone.selectorLabels" (list . "") | nindent 6 }}
  podMetricsEndpoints:
    {{- if $isPlain }}
    - port: monitoring
    {{- else }}
    - {{ include "lodestone.httpsEndpoint" (list . $monitor) | indent 6 | trim }}
    {{- end }}
      {{- include "lodestone.monitorEndpoint" (list . $monitor) | nindent 6 }}
{{- end }}
