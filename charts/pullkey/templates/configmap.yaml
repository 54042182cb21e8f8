{{- $data := dict "config.yaml" (include "pullkey.config" .) -}}
{{- with .Values.extraCaBundle }}{{ $_ := set $data "extra-ca.pem" . }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
data:
  {{- toYaml $data | nindent 2 }}
