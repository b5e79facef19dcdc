{{- if include "lodestone.hasPolicies" . }}
{{ include "lodestone.policy" (list . "speaker" "key") }}
spec:
  {{- include "lodestone.policyConstraints" . | nindent 2 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        scope: Namespaced
        resources: [secrets]
        resourceNames: [{{ include "lodestone.keySecretName" . | quote }}]
  {{- include "lodestone.speakerPolicyScope" . | nindent 2 }}
  validations:
    # Speakers take white space for no key. This is how it looks in base64.
    - expression: dyn(oldObject).?data.?secretkey.orValue('').matches('^([CDI][ACQSgi][0Akow=][JKMNg=])*$')
      message: a speaker may only fill in data.secretkey while it is empty
      reason: Forbidden
    - expression: >-
        [dyn(object), dyn(oldObject)].all(secret, secret.?data.orValue({}).all(key,
        key == 'secretkey' || dyn(object).?data[?key] == dyn(oldObject).?data[?key]))
        && object.?immutable == oldObject.?immutable
        {{- range list "labels" "annotations" "ownerReferences" "finalizers" }}
        && object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
        {{- end }}
      message: a speaker may change nothing but data.secretkey
      reason: Forbidden
{{- end }}
