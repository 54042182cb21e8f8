{{- if eq .Values.tls.source "certManager" -}}
{{- $name := include "pullkey.fullname" . -}}
{{- $duration := .Values.tls.validity -}}
{{- /* cert-manager has no unit for days. */ -}}
{{- if hasSuffix "d" $duration }}{{ $duration = printf "%dh" (trimSuffix "d" $duration | mul 24) }}{{ end -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "pullkey.tlsSecretName" . | quote }}
  commonName: {{ $name | quote }}
  dnsNames: [{{ printf "%s.%s.svc" $name .Release.Namespace | quote }}]
  duration: {{ $duration }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- .Values.tls.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not .Values.tls.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
