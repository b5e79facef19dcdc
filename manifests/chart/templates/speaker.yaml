{{- if .Values.speaker.enabled }}
{{- $component := list . "speaker" }}
{{- $tolerations := .Values.speaker.tolerations }}
{{- if .Values.speaker.tolerateMaster }}
{{- range list "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/master" }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "lodestone.metadata" $component | nindent 2 }}
spec:
  updateStrategy:
    {{- if eq .Values.speaker.updateStrategy.type "OnDelete" }}
    type: OnDelete
    {{- else }}
    {{- toYaml .Values.speaker.updateStrategy | nindent 4 }}
    {{- end }}
  selector:
    matchLabels:
      {{- include "lodestone.selectorLabels" $component | nindent 6 }}
  template:
    metadata:
      {{- include "lodestone.podMetadata" $component | nindent 6 }}
    spec:
      hostNetwork: true
      {{- include "lodestone.podSpec" $component | nindent 6 }}
      {{- with $tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - {{ include "lodestone.container" $component | indent 10 | trim }}
          args:
            - speaker
            {{- if .Values.speaker.ignoreExcludeLB }}
            - --ignore-exclude-lb
            {{- end }}
            {{- if .Values.speaker.l2Failback }}
            - --l2-failback
            {{- end }}
            {{- range $flag, $value := dict
              "failure-timeout" .Values.speaker.failureTimeout
              "hand-over-wait" .Values.speaker.handOverWait
              "l2-announce-interval" .Values.speaker.l2AnnounceInterval
              "l2-arp-rate" .Values.speaker.l2ArpRate
              "l2-hold-time" .Values.speaker.l2HoldTime
              "reply-mark-mask" .Values.speaker.replyMarkMask }}
            {{- with $value }}
            - --{{ $flag }}={{ . }}
            {{- end }}
            {{- end }}
            {{- include "lodestone.args" $component | nindent 12 }}
          env:
            {{- include "lodestone.env" $component | nindent 12 }}
            - name: LODESTONE_STATE_DIR
              value: /run/lodestone
            - name: METALLB_ML_SECRET_NAME
              value: {{ include "lodestone.keySecretName" . | quote }}
            - name: METALLB_ML_BIND_PORT
              value: {{ .Values.speaker.memberlist.mlBindPort | quote }}
            {{- with .Values.speaker.memberlist.mlBindAddrOverride }}
            - name: METALLB_ML_BIND_ADDR
              value: {{ quote . }}
            {{- end }}
          ports:
            - name: memberlist-udp
              containerPort: {{ .Values.speaker.memberlist.mlBindPort }}
              protocol: UDP
            {{- with include "lodestone.metricsPorts" . }}
            {{- trim . | nindent 12 }}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- /* The values of an earlier release, which --reuse-values keeps, do not have it. */}}
              add: [{{ if dig "hostRules" true .Values.speaker }}NET_ADMIN, {{ end }}NET_RAW]
{{- end }}
