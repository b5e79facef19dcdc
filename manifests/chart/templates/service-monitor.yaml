{{- $monitor := .Values.prometheus.serviceMonitor }}
{{- if $monitor.enabled }}
{{- if .Values.prometheus.podMonitor.enabled }}
{{- fail "prometheus.podMonitor and prometheus.serviceMonitor would count everything twice: enable only one" }}
{{- end }}
{{- if not .Values.prometheus.metricsPort }}
{{- fail "prometheus.serviceMonitor scrapes prometheus.metricsPort, which is 0: set that port, or enable prometheus.podMonitor instead" }}
{{- end }}
{{ include "lodestone.metricsReader" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lodestone.fullname" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lodestone.labels" (list . "metrics") | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "lodestone.selectorLabels" (list . "") | nindent 4 }}
  ports:
    - name: metricshttps
      port: {{ include "lodestone.httpsPort" . }}
      targetPort: metricshttps
      protocol: TCP
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "lodestone.monitorMetadata" (list . $monitor) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "lodestone.selectorLabels" (list . "metrics") | nindent 6 }}
  endpoints:
    - {{ include "lodestone.httpsEndpoint" (list . $monitor) | indent 6 | trim }}
      {{- include "lodestone.monitorEndpoint" (list . $monitor) | nindent 6 }}
{{- end }}
