# The edge agents' account, and the policy that confines it. It needs no other part of Lodestone.
apiVersion: v1
kind: Namespace
metadata:
  name: lodestone-edge
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: edge
  namespace: lodestone-edge
automountServiceAccountToken: false
---
# A token that does not expire, for hosts outside the cluster. Deleting the Secret revokes it.
apiVersion: v1
kind: Secret
metadata:
  name: edge-token
  namespace: lodestone-edge
  annotations:
    kubernetes.io/service-account.name: edge
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lodestone-edge
rules:
  - apiGroups: [""]
    resources: [nodes, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lodestone-edge
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lodestone-edge
subjects:
  - kind: ServiceAccount
    name: edge
    namespace: lodestone-edge
---
# The right to patch a Service's status also covers its labels, its owners and all that others
# report there. This narrows it to what the edge reports.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lodestone-edge
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [services/status]
  matchConditions:
    - name: edge-account
      expression: request.userInfo.username == 'system:serviceaccount:lodestone-edge:edge'
  variables:
    - name: types
      expression: "['lodestone.io/EdgeReady', 'lodestone.io/EdgePorts']"
    - name: conditions
      expression: object.?status.?conditions.orValue([])
    - name: oldConditions
      expression: oldObject.?status.?conditions.orValue([])
    - name: ingress
      expression: object.?status.?loadBalancer.?ingress.orValue([])
    - name: className
      expression: object.spec.?loadBalancerClass.orValue('<none>')
    # write-status.yaml grants this.
    - name: mayPublish
      expression: >-
        object.spec.type == 'LoadBalancer' &&
        authorizer.group('lodestone.io').resource('loadbalancerclasses')
        .name(variables.className).check('publish').allowed()
  validations:
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName
      message: the edge may not change a Service's metadata
    - expression: >-
        variables.conditions.filter(c, !(c.type in variables.types)) ==
        variables.oldConditions.filter(c, !(c.type in variables.types))
      message: the edge may change only the conditions lodestone.io/EdgeReady and lodestone.io/EdgePorts
    # It may remove its conditions from any Service.
    - expression: >-
        has(object.spec.loadBalancerClass) ||
        object.spec.type == 'NodePort' && object.metadata.?annotations[?'external-lb/ip-address'].hasValue() ||
        variables.conditions.all(c, c in variables.oldConditions) ||
        variables.mayPublish
      message: >-
        the edge may report only on Services that it can serve; for `class: ""`,
        list <none> in manifests/edge/write-status.yaml and apply it
    # With ipMode VIP, kube-proxy would divert the cluster's own traffic for the address.
    - expression: >-
        variables.ingress == oldObject.?status.?loadBalancer.?ingress.orValue([]) ||
        variables.mayPublish && variables.ingress.all(entry,
        entry.?ipMode.orValue('Proxy') == 'Proxy' && !has(entry.hostname) && !has(entry.ports))
      messageExpression: >-
        'the edge may publish only addresses with ipMode Proxy, in the classes that it is given; ' +
        'for `writeStatus`, list ' + variables.className + ' in manifests/edge/write-status.yaml and apply it'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lodestone-edge
spec:
  policyName: lodestone-edge
  validationActions: [Deny]
