{{- range $name, $_ := .Values.providers }}
{{- $values := include "lodestone.provider" (list $ $name) | fromYaml }}
{{- $component := list $ (printf "provider-%s" $name) }}
{{- $labels := include "lodestone.labels" $component }}
{{- if $values.createsNamespace }}
---
# RBAC cannot grant Secrets by label, so the states have a namespace to themselves.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $values.stateNamespace }}
  labels:
    {{- $labels | nindent 4 }}
  annotations:
    # Without its state, a load balancer cannot be destroyed.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
{{- if $.Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "lodestone.clusterObjectName" $component }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  # The finalizer is written through this too.
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Its UID tells this cluster from a copy.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- include "lodestone.reviewRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "lodestone.objectName" $component }}
  namespace: {{ $values.stateNamespace }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lodestone-{{ $values.slug }}]
    verbs: [get, update]
{{- range $kind, $object := dict "ClusterRole" "lodestone.clusterObjectName" "Role" "lodestone.objectName" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include $object $component }}
  {{- if eq $kind "Role" }}
  namespace: {{ $values.stateNamespace }}
  {{- end }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include $object $component }}
subjects:
  - kind: ServiceAccount
    name: {{ $values.serviceAccount.name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
{{ include "lodestone.policy" (append $component "services") }}
spec:
  {{- include "lodestone.policyConstraints" $ | nindent 2 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        scope: Namespaced
        resources: [services/status]
  matchConditions:
    - name: provider
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ $values.serviceAccount.name }}'
  variables:
    - name: finalizer
      expression: "'provider.lodestone.io/{{ $values.slug }}'"
  validations:
    # A Service that has left the class keeps the finalizer until its load balancer is destroyed.
    - expression: >-
        oldObject.spec.?loadBalancerClass.orValue('') == '{{ $values.class }}'
        || variables.finalizer in oldObject.metadata.?finalizers.orValue([])
        && object.status.?loadBalancer == oldObject.status.?loadBalancer
      message: a provider may write only the Services of its class
      reason: Forbidden
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers.orValue([]).all(it, it == variables.finalizer || it in oldObject.metadata.?finalizers.orValue([]))
        && oldObject.metadata.?finalizers.orValue([]).all(it, it == variables.finalizer || it in object.metadata.?finalizers.orValue([]))
      message: of a Service's metadata, a provider may change only its own finalizer
      reason: Forbidden
{{- end }}
{{- end }}
