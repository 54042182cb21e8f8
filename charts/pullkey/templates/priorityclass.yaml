{{- if not .Values.priorityClassName -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "pullkey.fullname" . | quote }}
  labels:
    {{- include "pullkey.labels" . | nindent 4 }}
value: 1000000
description: pullkey starts before the workloads that need it to pull their images.
{{- end }}
