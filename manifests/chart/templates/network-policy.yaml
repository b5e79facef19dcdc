{{- if and .Values.networkpolicies.enabled .Values.controller.enabled }}
{{- $component := list . "controller" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "lodestone.metadata" $component | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "lodestone.selectorLabels" $component | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with include "lodestone.metricsPorts" . | fromYamlArray }}
  ingress:
    - ports:
        {{- range . }}
        - {port: {{ .name }}, protocol: TCP}
        {{- end }}
  {{- end }}
  egress:
    # Network plugins differ in whether they see the Service's port or the API server's own.
    - ports:
        {{- range list 443 (int .Values.networkpolicies.apiPort) | uniq }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
    {{- if include "lodestone.marksPods" . }}
    # To tell whether a node is dead.
    - ports:
        - {port: {{ .Values.networkpolicies.kubeletPort | default 10250 }}, protocol: TCP}
    {{- end }}
{{- end }}
