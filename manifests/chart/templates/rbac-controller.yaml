{{- if and .Values.controller.enabled .Values.rbac.create }}
{{- $component := list . "controller" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "lodestone.clusterObjectName" $component }}
  labels:
    {{- include "lodestone.labels" $component | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  # The API server's addresses, which no Service is given.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [list, watch]
  {{- if include "lodestone.marksPods" . }}
  # To take a dead node's Pods out of the endpoints. A policy confines this to their Ready condition.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # This grants nothing. That policy knows the account by it, in any namespace.
  - apiGroups: [lodestone.io]
    resources: [controllers]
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
    resources:
      - bfdprofiles/status
      - bgpadvertisements/status
      - bgppeers/status
      - communities/status
      - ipaddresspools/status
      - l2advertisements/status
    verbs: [patch]
  - apiGroups: [metallb.io]
    resources: [configurationstates]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [metallb.io]
    resources: [configurationstates/status]
    verbs: [patch]
  # To tell which nodes run a speaker.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lodestone-allocator]
    verbs: [get, update]
  {{- if include "lodestone.marksPods" . }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lodestone-dead-nodes]
    verbs: [get, list, watch, update]
  {{- end }}
  {{- if include "lodestone.grantsSecrets" . }}
  # To let the speakers read the Secrets that BGPPeers and their DaemonSet name. A policy refuses
  # any other kind of rule.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [lodestone-speaker-secrets]
    verbs: [list, watch, patch, escalate]
  {{- end }}
---
{{ include "lodestone.bindings" $component }}
{{- end }}
