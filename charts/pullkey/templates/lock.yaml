{{- /* Whoever sets a label that `registries` reads chooses a grant, so that takes a right of its own. See docs/teams.md. */ -}}

{{/* CEL for one side of a namespace's label, as an optional. Takes (list OBJECT KEY). */}}
{{- define "pullkey.lock.value" -}}
{{- $value := printf "%s.metadata.?labels[?%s]" (first .) (toJson (last .)) -}}
{{- ternary (printf "(oldObject == null ? optional.none() : %s)" $value) $value (eq (first .) "oldObject") -}}
{{- end -}}

{{- with include "pullkey.lockedLabels" . | fromJsonArray -}}
{{- $name := printf "%s-labels" (include "pullkey.fullname" $) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "pullkey.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "pullkey.labels" $ | nindent 4 }}
  annotations:
    admissions.enforcer/disabled: "true"
    pullkey/locked-labels: {{ join "," . | quote }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # The API server's defaults, spelled out so that a second apply changes nothing.
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        # A write to either subresource can change labels too.
        resources: [namespaces, namespaces/status, namespaces/finalize]
        operations: [CREATE, UPDATE]
        scope: "*"
  validations:
    {{- range $key := . }}
    {{- $old := include "pullkey.lock.value" (list "oldObject" $key) }}
    {{- $new := include "pullkey.lock.value" (list "object" $key) }}
    {{- /* A message cannot ask the authorizer, so the old value and the new each have a check. */}}
    {{- range $action, $value := dict "remove or change" $old "set" $new }}
    {{- $label := printf "%s + %s.orValue('')" (toJson (print $key "=")) $value }}
    - reason: Forbidden
      expression: >-
        !{{ $value }}.hasValue() || {{ $old }} == {{ $new }}
        || authorizer.group('pullkey').resource('labels').name({{ $label }}).check('assign').allowed()
      messageExpression: >-
        'you may not {{ $action }} the label ' + {{ $label }} + ', which chooses the images that a namespace may pull.'
        + ' This rule in a ClusterRole, bound to you by a ClusterRoleBinding, allows it:'
        + ' {apiGroups: [pullkey], resources: [labels], resourceNames: ["' + {{ $label }} + '"], verbs: [assign]}'
    {{- end }}
    {{- end }}
---
# For those who onboard teams. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "pullkey.fullname" $ }}-assign-labels
  labels:
    {{- include "pullkey.labels" $ | nindent 4 }}
rules:
  - apiGroups: [pullkey]
    resources: [labels]
    verbs: [assign]
{{- end }}
