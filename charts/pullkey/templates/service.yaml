apiVersion: v1
kind: Service
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "pullkey.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: admin, port: 8080, targetPort: admin}
