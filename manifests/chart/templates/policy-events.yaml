{{- if include "lodestone.hasPolicies" . }}
{{ include "lodestone.policy" (list . "speaker" "events") }}
spec:
  {{- include "lodestone.policyConstraints" . | nindent 2 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        scope: Namespaced
        resources: [events]
  {{- include "lodestone.speakerPolicyScope" . | nindent 2 }}
    # The API server would check the types against the Event of events.k8s.io.
    - name: event
      expression: dyn(object)
  validations:
    - expression: >-
        variables.event.involvedObject.?apiVersion.orValue('') == 'v1'
        && variables.event.involvedObject.?kind.orValue('') == 'Service'
        && variables.event.?reason.orValue('') in ['nodeAssigned', 'announceFailed', 'AddressConflict']
      message: a speaker may record only nodeAssigned, announceFailed and AddressConflict, on a Service
      reason: Forbidden
    # Tools take the first quoted word of nodeAssigned for the node's name.
    - expression: >-
        variables.event.?source.?component.orValue('') == 'metallb-speaker'
        && variables.event.?reportingComponent.orValue('') == 'metallb-speaker'
        && variables.event.?reportingInstance.orValue('') == ''
        && (variables.node == '' || variables.event.?source.?host.orValue('') == variables.node
        && (variables.event.?reason.orValue('') != 'nodeAssigned'
        || variables.event.?message.orValue('').startsWith('announcing from node "' + variables.node + '"')))
      message: an event's source and message must name this speaker and its node
      reason: Forbidden
    - expression: >-
        !has(object.metadata.labels) && !has(object.metadata.annotations)
        && !has(object.metadata.ownerReferences) && !has(object.metadata.finalizers)
      message: a speaker's event may have no labels, annotations, owners or finalizers
      reason: Forbidden
{{- end }}
