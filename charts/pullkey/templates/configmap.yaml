{{- /* The current configuration, for the tools and for replicas that have an older one. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
data:
  {{- include "pullkey.files" . | fromJson | toYaml | nindent 2 }}
