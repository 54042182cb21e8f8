{{- if .Values.fence.enabled -}}
{{ include "pullkey.fence.policy" (list . "lease" "coordination.k8s.io" "leases" (list "CREATE") (dict "namespace" .Release.Namespace)) }}
  validations:
    - message: pullkey may create only its own Lease
      expression: object.metadata.name == {{ include "pullkey.fullname" . | toJson }}
{{- end }}
