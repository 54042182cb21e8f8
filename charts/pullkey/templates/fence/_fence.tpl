{{/*
The fence: one ValidatingAdmissionPolicy for each kind of object that pullkey writes, matched on
pullkey's own user. RBAC limits the names; these limit the contents. See docs/security.md.
*/}}

{{/*
A binding, and its policy up to the variables. Takes (list $ SUFFIX API_GROUP RESOURCE OPERATIONS LIMITS).
LIMITS may have `names` or a `namespace`, which keep other users' requests away from the policy.
It must give only what RBAC already limits: anything outside it is not fenced.
*/}}
{{- define "pullkey.fence.policy" -}}
{{- $root := first . -}}
{{- $limits := last . -}}
{{- $name := printf "%s-%s" (include "pullkey.fullname" $root) (index . 1) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "pullkey.labels" $root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "pullkey.labels" $root | nindent 4 }}
  annotations:
    admissions.enforcer/disabled: "true"
spec:
  failurePolicy: Fail
  matchConstraints:
    # The API server's defaults, spelled out so that a second apply changes nothing.
    matchPolicy: Equivalent
    {{- with $limits.namespace }}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}}
    {{- else }}
    namespaceSelector: {}
    {{- end }}
    objectSelector: {}
    resourceRules:
      - apiGroups: [{{ index . 2 | quote }}]
        apiVersions: [v1]
        resources: [{{ index . 3 }}]
        operations: {{ index . 4 | toJson }}
        {{- with $limits.names }}
        resourceNames: {{ toJson . }}
        {{- end }}
        scope: "*"
  matchConditions:
    - name: only-pullkey
      expression: {{ include "pullkey.isOwnRequest" $root | quote }}
{{- end -}}

{{/* The variable `optedIn`: the namespace selector, in CEL. */}}
{{- define "pullkey.fence.optedIn" -}}
- name: namespaceLabels
  expression: "has(namespaceObject.metadata.labels) ? namespaceObject.metadata.labels : {}"
- name: optedIn
  expression: >-
    {{- range $index, $requirement := include "pullkey.optInRequirements" . | fromJsonArray }}
    {{- $test := printf "%s in variables.namespaceLabels" (toJson .key) }}
    {{- if .values }}
    {{- $test = printf "%s && variables.namespaceLabels[%s] in %s" $test (toJson .key) (toJson .values) }}
    {{- end }}
    {{ if $index }}&& {{ end }}{{ if has .operator (list "NotIn" "DoesNotExist") }}!{{ end }}({{ $test }})
    {{- end }}
{{- end -}}

{{/*
CEL that is true when two objects differ at most in the given fields. It names the fields that may
change, so it also holds the ones that Kubernetes adds later. Takes (list NEW OLD FIELD...).
*/}}
{{- define "pullkey.fence.sameExcept" -}}
{{- $new := printf "dyn(%s)" (first .) -}}
{{- $old := printf "dyn(%s)" (index . 1) -}}
{{- $free := slice . 2 | toJson -}}
{{ $new }}.all(f, f in {{ $free }} || (f in {{ $old }} && {{ $new }}[f] == {{ $old }}[f])) && {{ $old }}.all(f, f in {{ $free }} || f in {{ $new }})
{{- end -}}
