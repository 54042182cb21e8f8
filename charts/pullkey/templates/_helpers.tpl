{{- define "pullkey.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-pullkey" .Release.Name) (contains "pullkey" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* The user that the API server sees when pullkey calls it. */}}
{{- define "pullkey.username" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "pullkey.fullname" . }}
{{- end -}}

{{/* CEL that is true for pullkey's own requests, and cannot fail for anyone else's. */}}
{{- define "pullkey.isOwnRequest" -}}
has(request.userInfo.username) && request.userInfo.username == {{ include "pullkey.username" . | toJson }}
{{- end -}}

{{- define "pullkey.selectorLabels" -}}
app.kubernetes.io/name: pullkey
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* What tells this copy of the chart from others in the same release, if it can have any. */}}
{{- define "pullkey.copy" -}}
{{- if ne .Chart.Name "pullkey" }}{{ .Values.fullnameOverride }}{{ end -}}
{{- end -}}

{{/* Selects this copy's pods alone. A Deployment's selector is immutable, so it does without. */}}
{{- define "pullkey.podSelector" -}}
{{ include "pullkey.selectorLabels" . }}
{{- with include "pullkey.copy" . }}
pullkey/copy: {{ quote . }}
{{- end }}
{{- end -}}

{{/* Takes (list $ EXTRA_LABELS). The chart's own labels win. */}}
{{- define "pullkey.labelsWith" -}}
{{- $root := first . -}}
{{- $own := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63) -}}
{{- $selector := include "pullkey.selectorLabels" $root | fromYaml -}}
{{- with include "pullkey.copy" $root }}{{ $_ := set $own "pullkey/copy" . }}{{ end -}}
{{- merge $selector $own (last . | default dict) ($root.Values.commonLabels | default dict) | toYaml -}}
{{- end -}}

{{- define "pullkey.labels" -}}
{{- include "pullkey.labelsWith" (list . dict) -}}
{{- end -}}

{{/* The metadata of a namespaced object that bears the installation's name. */}}
{{- define "pullkey.metadata" -}}
name: {{ include "pullkey.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "pullkey.labels" . | nindent 2 }}
{{- end -}}

{{- define "pullkey.image" -}}
{{- $image := .Values.image -}}
{{- $tag := $image.tag | default .Chart.AppVersion -}}
{{- if $image.digest -}}
{{ $image.repository }}@{{ $image.digest }}
{{- else -}}
{{ $image.repository }}:{{ ternary $tag (int64 $tag) (kindIs "string" $tag) }}
{{- end -}}
{{- end -}}

{{/* The Secret that holds the serving certificate. */}}
{{- define "pullkey.tlsSecretName" -}}
{{- $name := include "pullkey.fullname" . -}}
{{- get (dict "builtIn" (print $name "-tls") "certManager" (print $name "-issued-tls") "secret" .Values.tls.secretName) .Values.tls.source -}}
{{- end -}}
