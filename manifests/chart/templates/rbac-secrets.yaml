{{- if include "lodestone.grantsSecrets" . }}
{{- $component := list . "speaker" }}
# The allocator writes the rules: the Secrets that BGPPeers and the speakers' flags name. With no
# rules here, an apply keeps those.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lodestone-speaker-secrets
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lodestone.labels" $component | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lodestone-speaker-secrets
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lodestone.labels" $component | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: lodestone-speaker-secrets
subjects:
  - kind: ServiceAccount
    name: {{ include "lodestone.serviceAccountName" $component }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
