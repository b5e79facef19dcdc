{{- $kinds := dict
  "ipAddressPools" "IPAddressPool"
  "l2Advertisements" "L2Advertisement"
  "bgpAdvertisements" "BGPAdvertisement"
  "bgpPeers" "BGPPeer"
  "bfdProfiles" "BFDProfile"
  "communities" "Community" }}
{{- /*
An uninstall must leave these objects, and an upgrade must delete those that left the values.
Helm reads the policy in any letter case on uninstall and only as "keep" on upgrade, so "Keep"
does both. Delete=false says the same to Argo CD. Flux has only one guard, for both.
*/}}
{{- $kept := dict "helm.sh/resource-policy" "Keep" "argocd.argoproj.io/sync-options" "Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range $key, $kind := $kinds }}
{{- range $name, $fields := get $.Values $key }}
---
apiVersion: metallb.io/{{ ternary "v1beta2" "v1beta1" (eq $kind "BGPPeer") }}
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (dict) ($fields.labels | default dict) (include "lodestone.labels" (list $ "") | fromYaml) | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict) ($fields.annotations | default dict) $kept | toYaml | nindent 4 }}
{{- with omit $fields "labels" "annotations" }}
spec:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
