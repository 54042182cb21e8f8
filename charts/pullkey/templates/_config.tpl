{{/* What the values mean to pullkey. Helpers that return a structure return it as JSON. */}}

{{/* A login server as pullkey normalises it. */}}
{{- define "pullkey.host" -}}
{{- $bare := . | trim | lower | trimPrefix "https://" | trimPrefix "oci://" -}}
{{- $host := regexReplaceAll "(:443)?(/v[12])?/*$" $bare "" -}}
{{- ternary "docker.io" $host (has $host (list "index.docker.io" "registry-1.docker.io" "registry.hub.docker.com")) -}}
{{- end -}}

{{/* The opt-in selector. Its default is here, or Helm would merge it into the user's own. */}}
{{- define "pullkey.namespaceSelector" -}}
{{- if kindIs "map" .Values.namespaceSelector -}}
{{- toJson .Values.namespaceSelector -}}
{{- else -}}
{"matchLabels": {"pullkey/inject": "enabled"}}
{{- end -}}
{{- end -}}

{{/* The selector as one list of requirements, with the opt-out that always wins. */}}
{{- define "pullkey.optInRequirements" -}}
{{- $selector := include "pullkey.namespaceSelector" . | fromJson -}}
{{- $requirements := list -}}
{{- range $key, $value := $selector.matchLabels -}}
  {{- $requirements = append $requirements (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- $optOut := dict "key" "pullkey/inject" "operator" "NotIn" "values" (list "disabled") -}}
{{- concat $requirements ($selector.matchExpressions | default list) (list $optOut) | toJson -}}
{{- end -}}

{{/* The selector of the namespaces whose pods are patched. */}}
{{- define "pullkey.patchedNamespaces" -}}
{{- $requirements := include "pullkey.optInRequirements" . | fromJsonArray -}}
{{- range list (list "kube-system" .Release.Namespace | uniq) .Values.platformNamespaces | compact -}}
  {{- $requirements = append $requirements (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" .) -}}
{{- end -}}
{{- dict "matchExpressions" $requirements | toJson -}}
{{- end -}}

{{/* An identity's federation audience. */}}
{{- define "pullkey.audience" -}}
{{- .audience | default "api://AzureADTokenExchange" -}}
{{- end -}}

{{/* The audiences of the `namespace` identities that a registry uses. */}}
{{- define "pullkey.namespaceAudiences" -}}
{{- $audiences := list -}}
{{- range .Values.registries -}}
  {{- $identity := get $.Values.identities (.identity | default "default") | default dict -}}
  {{- if and (eq (get $identity "type") "namespace") (not (or .deny .addRepositories)) -}}
    {{- $audiences = append $audiences (include "pullkey.audience" $identity) -}}
  {{- end -}}
{{- end -}}
{{- $audiences | uniq | toJson -}}
{{- end -}}

{{/* Not empty if some entry of `registries` has a prefix. Argo CD's do not count, since no pod uses them. */}}
{{- define "pullkey.hasPrefix" -}}
{{- range .Values.registries -}}
  {{- range concat (.repositories | default list) (.addRepositories | default list) -}}
    {{- if hasSuffix "/*" (trim .) }}true{{ end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Not empty if the guard is on, and some entry of `registries` gives less than everything to everybody. */}}
{{- define "pullkey.needsGuard" -}}
{{- if dig "guardCachedImages" true .Values.AsMap -}}
  {{- range .Values.registries -}}
    {{- if or .deny .repositories .namespaces .namespaceSelector }}true{{ end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The keys of the labels that `registries` reads, in a template or a selector, and that are to be locked. */}}
{{- define "pullkey.lockedLabels" -}}
{{- $keys := list -}}
{{- range .Values.registries -}}
  {{- $patterns := concat (.repositories | default list) (.addRepositories | default list) -}}
  {{- range regexFindAll "[{]labels[.][^}]+" (join " " $patterns) -1 -}}
    {{- $keys = append $keys (trimPrefix "{labels." .) -}}
  {{- end -}}
  {{- $keys = concat $keys (keys ((.namespaceSelector).matchLabels | default dict)) -}}
  {{- range (.namespaceSelector).matchExpressions }}{{ $keys = append $keys .key }}{{ end -}}
{{- end -}}
{{- range concat (list "kubernetes.io/metadata.name" "pullkey/inject") ((.Values.lockLabels).except | default list) -}}
  {{- $keys = without $keys . -}}
{{- end -}}
{{- ternary ($keys | uniq | sortAlpha) list (dig "lockLabels" "enabled" true .Values.AsMap) | toJson -}}
{{- end -}}

{{/* An identity's Secret references, by the name of the file that each becomes. */}}
{{- define "pullkey.secretRefs" -}}
{{- $refs := dict -}}
{{- range $key, $ref := pick . "clientSecretRef" "certificateRef" "credentialsRef" "passwordRef" -}}
  {{- $_ := set $refs (trimSuffix "Ref" $key) $ref -}}
{{- end -}}
{{- toJson $refs -}}
{{- end -}}

{{/*
Where a referenced key lies in its identity's volume. Takes (list FILE REFERENCE).
A static password's path names the reference, which is how the server tells that passwordRef has changed.
*/}}
{{- define "pullkey.secretPath" -}}
{{- $file := first . -}}
{{- $ref := last . -}}
{{- if eq $file "password" -}}
{{- printf "password/%s/%s" $ref.name $ref.key -}}
{{- else -}}
{{- $file -}}
{{- end -}}
{{- end -}}

{{/* The projected-volume sources that give an identity its files. */}}
{{- define "pullkey.identitySources" -}}
{{- $sources := list -}}
{{- if eq .type "workloadIdentity" -}}
  {{- $token := dict "path" "token" "audience" (include "pullkey.audience" .) "expirationSeconds" 3600 -}}
  {{- $sources = append $sources (dict "serviceAccountToken" $token) -}}
{{- end -}}
{{- range $file, $ref := include "pullkey.secretRefs" . | fromJson -}}
  {{- $item := dict "key" $ref.key "path" (include "pullkey.secretPath" (list $file $ref)) -}}
  {{- /* Optional, so that a missing Secret fails its own identity and not the pod. */ -}}
  {{- $secret := dict "name" $ref.name "optional" true "items" (list $item) -}}
  {{- $sources = append $sources (dict "secret" $secret) -}}
{{- end -}}
{{- toJson $sources -}}
{{- end -}}

{{/* The Secrets written for Argo CD: name to {form, url}. */}}
{{- define "pullkey.argocdSecrets" -}}
{{- $secrets := dict -}}
{{- range .Values.argocd.registries -}}
  {{- $host := include "pullkey.host" .server -}}
  {{- $urls := dict "helm" (print $host "/") "oci" (print "oci://" $host "/") -}}
  {{- if $.Values.argocd.bareHost }}{{ $_ := set $urls "helm-root" $host }}{{ end -}}
  {{- range $form, $url := $urls -}}
    {{- $_ := set $secrets (printf "%s-%s-%s" (include "pullkey.fullname" $) $host $form) (dict "form" $form "url" $url) -}}
  {{- end -}}
{{- end -}}
{{- toJson $secrets -}}
{{- end -}}

{{/*
The configuration file: the values, with a path in place of each Secret reference.
Replicas compare its text, so the version in it makes an older release's leader stand down.
*/}}
{{- define "pullkey.config" -}}
{{- $config := pick .Values "registries" "renewEvery" "secretName" "injectServiceAccounts" "adoptExisting" "repairPods" "guardCachedImages" "secretMetadata" -}}
{{- $_ := set $config "namespaceSelector" (include "pullkey.namespaceSelector" . | fromJson) -}}
{{- if .Values.cloud }}{{ $_ := set $config "cloud" .Values.cloud }}{{ end -}}
{{- if .Values.argocd.registries }}{{ $_ := set $config "argocd" .Values.argocd }}{{ end -}}
{{- $identities := dict -}}
{{- range $name, $given := .Values.identities -}}
  {{- $identity := omit $given "clientSecretRef" "certificateRef" "credentialsRef" "passwordRef" -}}
  {{- range $file, $ref := include "pullkey.secretRefs" $given | fromJson -}}
    {{- $_ := set $identity (print $file "File") (printf "/etc/pullkey/identities/%s/%s" $name (include "pullkey.secretPath" (list $file $ref))) -}}
  {{- end -}}
  {{- if eq $given.type "workloadIdentity" -}}
    {{- $_ := set $identity "tokenFile" (printf "/etc/pullkey/identities/%s/token" $name) -}}
  {{- end -}}
  {{- $_ := set $identities $name $identity -}}
{{- end -}}
# Chart version {{ .Chart.Version }}
{{ set $config "identities" $identities | toYaml }}
{{ end -}}

{{/* The files that a pod needs, by name. */}}
{{- define "pullkey.files" -}}
{{- $files := dict "config.yaml" (include "pullkey.config" .) -}}
{{- with .Values.extraCaBundle }}{{ $_ := set $files "extra-ca.pem" . }}{{ end -}}
{{- toJson $files -}}
{{- end -}}
