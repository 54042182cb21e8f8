{{- if .Values.fence.enabled -}}
{{ include "pullkey.fence.policy" (list . "registration" "admissionregistration.k8s.io" "mutatingwebhookconfigurations" (list "UPDATE") (dict "names" (list (include "pullkey.fullname" .)))) }}
  validations:
    - message: pullkey may not change its registration's metadata
      expression: >-
        {{ include "pullkey.fence.sameExcept" (list "object.metadata" "oldObject.metadata" "generation" "managedFields") }}
    - message: pullkey may not add, remove or reorder webhooks
      expression: >-
        object.?webhooks.orValue([]).map(hook, hook.name) == oldObject.?webhooks.orValue([]).map(hook, hook.name)
    - message: pullkey may change only the caBundle of a webhook
      expression: >-
        object.?webhooks.orValue([]).all(hook, oldObject.webhooks.all(was, was.name != hook.name || (
          {{ include "pullkey.fence.sameExcept" (list "hook" "was" "clientConfig") }}
          && {{ include "pullkey.fence.sameExcept" (list "hook.clientConfig" "was.clientConfig" "caBundle") }})))
{{- end }}
