{{- range $component, $kind := dict "controller" "Deployment" "speaker" "DaemonSet" }}
{{- $name := printf "metallb-%s" $component }}
{{- $labels := dict "app.kubernetes.io/name" "metallb" "app.kubernetes.io/instance" "metallb" "app.kubernetes.io/component" $component }}
{{- if $.Values.manifest }}
{{- $name = $component }}
{{- $labels = dict "app" "metallb" "component" $component }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: metallb-system, labels: {{ toJson $labels }}}
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata: {name: {{ $name }}, namespace: metallb-system, labels: {{ toJson $labels }}}
spec:
  selector: {matchLabels: {{ toJson $labels }}}
  template:
    metadata: {labels: {{ toJson $labels }}}
    spec:
      serviceAccountName: {{ $name }}
      hostNetwork: {{ eq $component "speaker" }}
      terminationGracePeriodSeconds: 1
      containers:
        - {name: {{ $component }}, image: "lab.invalid/busybox:1"}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: metallb-excludel2, namespace: metallb-system}
data:
  excludel2.yaml: 'announcedInterfacesToExclude: ["^lo$"]'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pod-lister, namespace: metallb-system}
rules: [{apiGroups: [""], resources: [secrets], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pod-lister, namespace: metallb-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pod-lister}
subjects:
  - {kind: ServiceAccount, name: {{ if not .Values.manifest }}metallb-{{ end }}speaker, namespace: metallb-system}
