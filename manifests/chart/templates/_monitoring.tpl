{{/* The metadata of a Prometheus Operator object. Takes (list $ ITS_VALUES). */}}
{{- define "lodestone.monitorMetadata" -}}
{{- $root := first . -}}
name: {{ include "lodestone.fullname" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (dict) (last .).additionalLabels (include "lodestone.labels" (list $root "") | fromYaml) | toYaml | nindent 2 }}
{{- with (last .).annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What both monitors' endpoints have in common. Takes (list $ ITS_VALUES). */}}
{{- define "lodestone.monitorEndpoint" -}}
{{- $root := first . }}
{{- $values := last . -}}
# Keeps the `service` label of metallb_speaker_announced.
honorLabels: true
{{- with $values.interval }}
interval: {{ . }}
{{- end }}
relabelings:
  # The job is metallb-controller or metallb-speaker, which alerts written for MetalLB select.
  - action: replace
    sourceLabels: [__meta_kubernetes_pod_container_name]
    targetLabel: job
    replacement: {{ include "lodestone.fullname" $root }}-$1
  {{- with $values.relabelings }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with $values.metricRelabelings }}
metricRelabelings:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* How a monitor's endpoint scrapes over HTTPS. Takes (list $ ITS_VALUES). */}}
{{- define "lodestone.httpsEndpoint" -}}
port: metricshttps
scheme: https
authorization:
  credentials:
    name: {{ include "lodestone.objectName" (list (first .) "metrics-reader") }}
    key: token
tlsConfig:
  {{- (last .).tlsConfig | default (dict "insecureSkipVerify" true) | toYaml | nindent 2 }}
{{- end }}

{{/*
The account that a monitor scrapes as. Takes the root. Every node gets to see its token, so no role
is bound to it: the daemons know it by its name.
*/}}
{{- define "lodestone.metricsReader" -}}
{{- $component := list . "metrics-reader" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lodestone.metadata" $component | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "lodestone.metadata" $component | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ include "lodestone.objectName" $component }}
type: kubernetes.io/service-account-token
{{- end }}
