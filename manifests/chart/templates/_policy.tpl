{{/* A binding, and the start of its policy up to `spec`. Takes (list $ COMPONENT SUFFIX). */}}
{{- define "lodestone.policy" -}}
{{- $component := initial . }}
{{- $name := printf "%s.%s" (include "lodestone.clusterObjectName" $component | replace ":" ".") (last .) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "lodestone.labels" $component | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "lodestone.labels" $component | nindent 4 }}
{{- end }}

{{/* The start of a policy's rules. The API server's defaults are spelt out, or each apply would differ. */}}
{{- define "lodestone.policyConstraints" -}}
failurePolicy: Fail
matchConstraints:
  matchPolicy: Equivalent
  namespaceSelector: {}
  objectSelector: {}
{{- end }}

{{/*
Limits a policy to the account of one of this installation's components. Takes (list $ COMPONENT).

kustomize does not rewrite a namespace inside an expression, so the account is known by a mark in its
ClusterRole. An account that may do everything has the mark too, and is left out.
*/}}
{{- define "lodestone.policyScope" -}}
{{- $mark := printf "authorizer.group('lodestone.io').resource('%ss').name('%s')" (last .) (include "lodestone.clusterObjectName" .) -}}
matchConditions:
  - name: {{ last . }}
    expression: >-
      request.userInfo.username.startsWith('system:serviceaccount:')
      && request.userInfo.username.endsWith(':{{ include "lodestone.serviceAccountName" . }}')
      && {{ $mark }}.check('confine').allowed()
      && !{{ $mark }}.check('*').allowed()
{{- end }}

{{/* Limits a policy to the speakers, and starts its variables. Takes the root. */}}
{{- define "lodestone.speakerPolicyScope" -}}
{{ include "lodestone.policyScope" (list . "speaker") }}
variables:
  # Empty for a token that is bound to no Pod, which a node cannot obtain.
  - name: node
    expression: >-
      has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
      ? request.userInfo.extra['authentication.kubernetes.io/node-name'][0] : ''
{{- end }}
