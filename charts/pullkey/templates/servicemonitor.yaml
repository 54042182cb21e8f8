{{- if .Values.serviceMonitor.enabled -}}
apiVersion: {{ .Values.serviceMonitor.apiGroup | default "monitoring.coreos.com" }}/v1
kind: ServiceMonitor
metadata:
  name: {{ include "pullkey.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pullkey.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      pullkey/service: {{ include "pullkey.fullname" . | quote }}
  endpoints:
    - {port: admin, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
