{{- if include "lodestone.hasPolicies" . }}
{{ include "lodestone.policy" (list . "speaker" "reports") }}
spec:
  {{- include "lodestone.policyConstraints" . | nindent 2 }}
    resourceRules:
      - apiGroups: [metallb.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        scope: Namespaced
        resources:
          - configurationstates
          - configurationstates/status
          - servicebgpstatuses
          - servicebgpstatuses/status
          - servicel2statuses
          - servicel2statuses/status
  {{- include "lodestone.speakerPolicyScope" . | nindent 2 }}
    - name: isState
      expression: request.kind.kind == 'ConfigurationState'
    - name: isLayer2
      expression: request.kind.kind == 'ServiceL2Status'
    - name: isStatus
      expression: has(request.subResource) && request.subResource == 'status'
    - name: after
      expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
    - name: before
      expression: "request.operation == 'CREATE' ? dyn({'metadata': {}}) : dyn(oldObject)"
    - name: labels
      expression: variables.after.metadata.?labels.orValue({})
    - name: oldLabels
      expression: variables.before.metadata.?labels.orValue({})
    - name: owners
      expression: variables.after.metadata.?ownerReferences.orValue([])
    - name: oldOwners
      expression: variables.before.metadata.?ownerReferences.orValue([])
    - name: nodeKey
      expression: "variables.isState ? 'metallb.io/node-name' : 'metallb.io/node'"
    - name: ourKeys
      expression: >-
        variables.isState ? [variables.nodeKey, 'metallb.io/component-type']
        : [variables.nodeKey, 'metallb.io/service-name', 'metallb.io/service-namespace']
    - name: label
      expression: variables.labels[?variables.nodeKey].orValue('')
    - name: service
      expression: variables.labels[?'metallb.io/service-name'].orValue('')
    - name: serviceNamespace
      expression: variables.labels[?'metallb.io/service-namespace'].orValue('')
    # A name that is too long ends in a hash, which CEL cannot compute. Owners and statuses hold it whole.
    - name: hasOwnLabel
      expression: >-
        variables.node == '' || (size(variables.node) <= 63 ? variables.label == variables.node
        : size(variables.label) == 63 && variables.label.startsWith(variables.node.substring(0, 46) + '-'))
    - name: stateName
      expression: "'speaker-' + variables.node"
  validations:
    # A node that has handed an address over may still acknowledge the request for that.
    - expression: >-
        variables.hasOwnLabel || (variables.isLayer2 && request.operation == 'UPDATE'
        && !variables.isStatus && variables.labels == variables.oldLabels)
      messageExpression: "'the label ' + variables.nodeKey + ' must name the node of this speaker, ' + variables.node"
      reason: Forbidden
    - expression: >-
        request.operation == 'DELETE' || (variables.isState
        ? variables.labels[?'metallb.io/component-type'].orValue('') == 'speaker'
        && (variables.node == '' ? variables.after.metadata.name.startsWith('speaker-')
        : size(variables.stateName) <= 253 ? variables.after.metadata.name == variables.stateName
        : variables.after.metadata.name.startsWith(variables.stateName.substring(0, 235)))
        : variables.after.metadata.name == (variables.isLayer2
        ? 'l2-' + variables.serviceNamespace + '.' + variables.service
        : ('bgp-' + variables.service + '.' + variables.serviceNamespace + '.' + variables.label).replace('.-', '-')))
      message: metadata.name and the labels must be those of a report of this speaker
      reason: Forbidden
    - expression: >-
        variables.isLayer2 ? variables.owners == variables.oldOwners
        : (variables.owners + variables.oldOwners).all(owner, owner.apiVersion == 'v1' && owner.kind == 'Node'
        && (variables.node == '' || owner.name == variables.node))
      message: metadata.ownerReferences may name only the Node of this speaker, and none on a ServiceL2Status
      reason: Forbidden
    - expression: >-
        !variables.isStatus || variables.isState
        || ((variables.node == '' || variables.after.?status.?node.orValue('') == variables.node)
        && variables.after.?status.?serviceName.orValue('') == variables.service
        && variables.after.?status.?serviceNamespace.orValue('') == variables.serviceNamespace)
      message: status must name the node of this speaker, and the Service that the labels name
      reason: Forbidden
    - expression: >-
        [variables.labels, variables.oldLabels].all(labels, labels.all(key,
        key in variables.ourKeys || variables.labels[?key] == variables.oldLabels[?key]))
      message: a speaker may set only the metadata.labels that name its node and its Service
      reason: Forbidden
    - expression: >-
        variables.after.metadata.?annotations.orValue({}).all(key,
        variables.after.metadata.annotations[?key] == variables.before.metadata.?annotations[?key])
        && variables.before.metadata.?annotations.orValue({}).all(key,
        key == 'lodestone.io/rebalance' || variables.after.metadata.?annotations[?key].hasValue())
      message: a speaker may change no metadata.annotations, but to remove lodestone.io/rebalance
      reason: Forbidden
    - expression: variables.after.metadata.?finalizers.orValue([]) == variables.before.metadata.?finalizers.orValue([])
      message: a speaker may not change metadata.finalizers
      reason: Forbidden
{{- end }}
