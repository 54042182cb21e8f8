{{- if .Values.prometheusRule.enabled -}}
{{- $name := include "pullkey.fullname" . -}}
{{- $selector := .Values.prometheusRule.selector | default (printf "job=%q,namespace=%q" $name .Release.Namespace) -}}
{{- $docs := trimSuffix "/" .Values.prometheusRule.docsUrl -}}
{{- $spec := .Files.Get "files/alerts.yaml" | fromYaml -}}
{{- range (first $spec.groups).rules -}}
  {{- $_ := set . "expr" (replace `job="pullkey"` $selector .expr) -}}
  {{- /* absent() has no series to take it from, and Alertmanager routes by it. */ -}}
  {{- if hasPrefix "absent(" .expr }}{{ $_ := set .labels "namespace" $.Release.Namespace }}{{ end -}}
  {{- $_ := set .annotations "runbook_url" (print $docs (trimPrefix "docs" .annotations.runbook_url)) -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pullkey.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
