# Lets edge hosts with `writeStatus: true` publish addresses. The policy in rbac.yaml asks for this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lodestone-edge-write-status
rules:
  - apiGroups: [lodestone.io]
    resources: [loadbalancerclasses]
    verbs: [publish]
    # The `class` of each such group of hosts, or <none> for `class: ""`.
    # List no class that the allocator or another load balancer serves.
    resourceNames: [lodestone.io/edge]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lodestone-edge-write-status
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lodestone-edge-write-status
subjects:
  - kind: ServiceAccount
    name: edge
    namespace: lodestone-edge
