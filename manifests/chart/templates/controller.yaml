{{- if .Values.controller.enabled }}
{{- $component := list . "controller" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lodestone.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  {{- with .Values.controller.strategy }}
  strategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "lodestone.selectorLabels" $component | nindent 6 }}
  template:
    metadata:
      {{- include "lodestone.podMetadata" $component | nindent 6 }}
    spec:
      {{- include "lodestone.podSpec" $component | nindent 6 }}
      {{- with .Values.controller.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if gt (int .Values.controller.replicas) 1 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          {{- /* Or the Pods that a rollout replaces would count, and their successors could share a node. */}}
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "lodestone.selectorLabels" $component | nindent 14 }}
      {{- end }}
      containers:
        - {{ include "lodestone.container" $component | indent 10 | trim }}
          args:
            - allocator
            {{- with .Values.controller.releaseDelay }}
            - --release-delay={{ . }}
            {{- end }}
            {{- with .Values.controller.leaseDuration }}
            - --lease-duration={{ . }}
            {{- end }}
            {{- if kindIs "string" .Values.controller.edgeClass }}
            - {{ printf "--edge-class=%s" .Values.controller.edgeClass | quote }}
            {{- end }}
            {{- if not (include "lodestone.marksPods" .) }}
            - --mark-dead-pods=false
            {{- end }}
            {{- include "lodestone.args" $component | nindent 12 }}
          env:
            {{- include "lodestone.env" $component | nindent 12 }}
          {{- with include "lodestone.metricsPorts" . }}
          ports:
            {{- trim . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- end }}
