{{- $policy := .Values.networkPolicy -}}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pullkey.podSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $port, $peers := dict "webhook" $policy.webhookFrom "admin" $policy.adminFrom }}
    - ports:
        - {protocol: TCP, port: {{ get $.Values.ports $port | int }}}
      {{- with $peers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- /* One empty rule allows everything, even in a namespace that denies by default. */}}
  egress:
    {{- $policy.egress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
