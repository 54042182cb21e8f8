{{- if .Values.fence.enabled -}}
{{ include "pullkey.fence.policy" (list . "tokens" "" "serviceaccounts/token" (list "CREATE") (dict "names" (list "acr-pull"))) }}
  {{- with include "pullkey.namespaceAudiences" . | fromJsonArray }}
  variables:
    {{- include "pullkey.fence.optedIn" $ | nindent 4 }}
  validations:
    - message: pullkey may request a token only for the federation audience
      expression: {{ printf "object.spec.?audiences.orValue([]) in %s.map(audience, [audience])" (toJson .) | toJson }}
    - message: pullkey may request a token only for ten minutes
      expression: object.spec.expirationSeconds <= 600
    - message: pullkey may request a token only in a namespace that has opted in
      expression: variables.optedIn
  {{- else }}
  validations:
    - message: pullkey may request no token, because no registry uses an identity of type namespace
      expression: "false"
  {{- end }}
{{- end }}
