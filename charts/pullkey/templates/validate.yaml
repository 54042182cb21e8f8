{{- include "pullkey.validate" . -}}
