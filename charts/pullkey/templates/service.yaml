apiVersion: v1
kind: Service
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
    {{- /* For the ServiceMonitor, since Argo CD may overwrite app.kubernetes.io/instance. */}}
    pullkey/service: {{ include "pullkey.fullname" . | quote }}
spec:
  selector:
    {{- include "pullkey.podSelector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: admin, port: 8080, targetPort: admin}
