{{- if include "lodestone.grantsSecrets" . }}
{{ include "lodestone.policy" (list . "controller" "secrets") }}
spec:
  {{- include "lodestone.policyConstraints" . | nindent 2 }}
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        scope: Namespaced
        resources: [roles]
        resourceNames: [lodestone-speaker-secrets]
  # The rules are checked whoever writes them, so renaming the allocator's account opens nothing.
  validations:
    # A rule with no name, or with an empty one, would grant every Secret.
    - expression: >-
        !has(object.rules) || dyn(object.rules) == null || object.rules.all(rule,
        rule.?apiGroups.orValue([]) == [''] && rule.?resources.orValue([]) == ['secrets']
        && rule.verbs == ['list', 'watch'] && size(rule.?resourceNames.orValue([])) > 0
        && rule.resourceNames.all(name, name != '' && !name.startsWith('sh.helm.release.')))
      message: rules may only let speakers list and watch Secrets by name, and none of Helm's
      reason: Forbidden
    - expression: >-
        request.operation == 'CREATE'
        || request.userInfo.username != 'system:serviceaccount:' + request.namespace + ':{{ include "lodestone.serviceAccountName" (list . "controller") }}'
        {{- range $index, $field := list "labels" "annotations" "ownerReferences" "finalizers" }}
        {{ ternary "||" "&&" (eq $index 0) }} object.metadata.?{{ $field }} == oldObject.metadata.?{{ $field }}
        {{- end }}
      message: the allocator may change nothing but the rules
      reason: Forbidden
{{- end }}
