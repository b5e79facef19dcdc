{{- if and .Values.rbac.create (include "lodestone.marksPods" .) }}
{{ include "lodestone.policy" (list . "controller" "pods") }}
spec:
  {{- include "lodestone.policyConstraints" . | nindent 2 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        scope: Namespaced
        resources: [pods/status]
  {{- include "lodestone.policyScope" (list . "controller") | nindent 2 }}
  variables:
    # As maps, so that fields which a later Kubernetes adds are compared too.
    - name: after
      expression: dyn(object.status)
    - name: before
      expression: dyn(oldObject.status)
    - name: conditions
      expression: variables.after.?conditions.orValue([])
    - name: oldConditions
      expression: variables.before.?conditions.orValue([])
    - name: ready
      expression: variables.conditions.filter(it, it.type == 'Ready')
    - name: oldReady
      expression: variables.oldConditions.filter(it, it.type == 'Ready')
  validations:
    - expression: >-
        [variables.after, variables.before].all(status, status.all(key, key == 'conditions'
        || key in variables.after && key in variables.before && variables.after[key] == variables.before[key]))
        && variables.conditions.filter(it, it.type != 'Ready') == variables.oldConditions.filter(it, it.type != 'Ready')
        {{- range list "labels" "annotations" "ownerReferences" "finalizers" "generateName" }}
        && object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
        {{- end }}
      message: the allocator may change nothing of a Pod but its Ready condition
      reason: Forbidden
    - expression: >-
        size(variables.ready) == 1 && size(variables.oldReady) == 1
        && (variables.oldReady[0].status == 'True'
        ? variables.ready[0].status == 'False' && variables.ready[0].?reason.orValue('') == 'LodestoneNodeDown'
        : variables.ready[0].status == 'True' && variables.oldReady[0].?reason.orValue('') == 'LodestoneNodeDown')
      message: the allocator may only mark a ready Pod with the reason LodestoneNodeDown, and undo that
      reason: Forbidden
{{- end }}
