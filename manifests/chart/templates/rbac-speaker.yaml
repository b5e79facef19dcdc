{{- if and .Values.speaker.enabled .Values.rbac.create }}
{{- $component := list . "speaker" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "lodestone.clusterObjectName" $component }}
  labels:
    {{- include "lodestone.labels" $component | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- if include "lodestone.hasPolicies" . }}
  # This grants nothing. The admission policies know the account by it, in any namespace.
  - apiGroups: [lodestone.io]
    resources: [speakers]
    resourceNames: [{{ include "lodestone.clusterObjectName" $component | quote }}]
    verbs: [confine]
  {{- end }}
  {{- include "lodestone.commonClusterRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lodestone.metadata" $component | nindent 2 }}
rules:
  - apiGroups: [metallb.io]
    resources:
      - bfdprofiles
      - bgpadvertisements
      - bgppeers
      - communities
      - ipaddresspools
      - l2advertisements
    verbs: [list, watch]
  - apiGroups: [metallb.io]
    resources: [configurationstates]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [metallb.io]
    resources: [configurationstates/status]
    verbs: [patch]
  - apiGroups: [metallb.io]
    resources: [servicebgpstatuses, servicel2statuses]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [metallb.io]
    resources: [servicebgpstatuses/status, servicel2statuses/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  {{- if not (include "lodestone.grantsSecrets" .) }}
  # A BGPPeer can name any, and there is no allocator to grant just those.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  {{- end }}
  # To tell a restart from an uninstall. In a Role, this grants the speaker's own namespace alone.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # The first speaker fills in the key of the heartbeats.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "lodestone.keySecretName" . | quote }}]
    verbs: [list, watch, patch]
---
{{ include "lodestone.bindings" $component }}
{{- end }}
