{{- /* docs/security.md gives the reason for each rule. */ -}}

{{- define "pullkey.binding" -}}
{{- $root := first . -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "pullkey.fullname" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ last . | quote }}
{{- end -}}

{{- $name := include "pullkey.fullname" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "pullkey.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, patch]
  # Server-side apply names the object, so even `create` is limited to this name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.secretName | quote }}]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name | quote }}]
    verbs: [get, list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if include "pullkey.namespaceAudiences" . | fromJsonArray }}
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [acr-pull]
    verbs: [create]
  {{- end }}
  {{- if .Values.repairPods }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  {{- else if include "pullkey.hasPrefix" . }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "pullkey.labels" . | nindent 4 }}
{{ include "pullkey.binding" (list . "ClusterRole" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
rules:
  # A POST has no name for RBAC to check. The fence checks it.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name | quote }}]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name | quote }}]
    verbs: [get]
  {{- if eq .Values.tls.source "builtIn" }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "pullkey.tlsSecretName" . | quote }}]
    verbs: [list, watch, create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
{{ include "pullkey.binding" (list . "Role" $name) }}
{{- with include "pullkey.argocdSecrets" . | fromJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-argocd
  namespace: {{ $.Values.argocd.namespace | quote }}
  labels:
    {{- include "pullkey.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      {{- keys . | sortAlpha | toYaml | nindent 6 }}
    # delete: one that was made immutable can only be replaced.
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-argocd
  namespace: {{ $.Values.argocd.namespace | quote }}
  labels:
    {{- include "pullkey.labels" $ | nindent 4 }}
{{ include "pullkey.binding" (list $ "Role" (print $name "-argocd")) }}
{{- end }}
