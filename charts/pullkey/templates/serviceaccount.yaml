apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
