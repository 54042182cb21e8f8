{{/* What the schema cannot say in a sentence. A mistake fails here, before any pod is replaced. */}}

{{- define "pullkey.validate" -}}
{{- if not .Values.image.repository -}}
  {{- fail "image.repository is required, because no image is published: build one with `./dev image`, push it to a registry that your nodes can pull from, and name it here." -}}
{{- end -}}
{{- if not (or .Values.registries .Values.argocd.registries) -}}
  {{- fail "registries is empty: list at least one, such as [{server: contoso.azurecr.io}]." -}}
{{- end -}}
{{- if and .Values.cloud (not (and .Values.cloud.registrySuffix .Values.cloud.authorityHost)) -}}
  {{- fail "cloud needs both registrySuffix and authorityHost." -}}
{{- end -}}
{{- range $name, $identity := .Values.identities -}}
  {{- include "pullkey.validate.identity" (list (print "identities." $name) $identity) -}}
{{- end -}}
{{- include "pullkey.validate.selector" (list "namespaceSelector" .Values.namespaceSelector) -}}
{{- include "pullkey.validate.registries" . -}}
{{- include "pullkey.validate.argocd" . -}}
{{- include "pullkey.validate.secret" . -}}
{{- include "pullkey.validate.tls" .Values.tls -}}
{{- include "pullkey.validate.pod" .Values -}}
{{- end -}}

{{/* Takes (list PATH IDENTITY). */}}
{{- define "pullkey.validate.identity" -}}
{{- $path := first . -}}
{{- $identity := last . -}}
{{- if eq $identity.type "azureCli" -}}
  {{- fail (printf "%s has type azureCli, which works only on a workstation: use workloadIdentity, servicePrincipal, managedIdentity or namespace." $path) -}}
{{- end -}}
{{- $allowed := get (dict
  "workloadIdentity" (list "tenantId" "clientId" "audience" "authorityHost")
  "servicePrincipal" (list "tenantId" "clientId" "clientSecretRef" "certificateRef" "credentialsRef" "authorityHost")
  "managedIdentity" (list "clientId" "objectId" "resourceId" "endpoint")
  "namespace" (list "tenantId" "audience" "authorityHost")) $identity.type -}}
{{- range $key, $_ := omit $identity "type" -}}
  {{- if not (has $key $allowed) -}}
    {{- fail (printf "%s.%s does not apply to type %s, which takes %s." $path $key $identity.type (join ", " $allowed)) -}}
  {{- end -}}
{{- end -}}
{{- $required := list "tenantId" "clientId" -}}
{{- if eq $identity.type "namespace" -}}
  {{- $required = list "tenantId" -}}
{{- else if eq $identity.type "managedIdentity" -}}
  {{- $required = list -}}
  {{- if gt (len (pick $identity "clientId" "objectId" "resourceId")) 1 -}}
    {{- fail (printf "%s names its managed identity more than once: keep one of clientId, objectId and resourceId." $path) -}}
  {{- end -}}
{{- else if $identity.credentialsRef -}}
  {{- $required = list -}}
  {{- range $key, $_ := pick $identity "tenantId" "clientId" "clientSecretRef" -}}
    {{- fail (printf "%s has both credentialsRef and %s: the credentials file supplies that, so remove one." $path $key) -}}
  {{- end -}}
{{- else if and (eq $identity.type "servicePrincipal") (ne (len (pick $identity "clientSecretRef" "certificateRef")) 1) -}}
  {{- fail (printf "%s needs exactly one of clientSecretRef, certificateRef and credentialsRef." $path) -}}
{{- end -}}
{{- range $required -}}
  {{- if not (hasKey $identity .) -}}
    {{- fail (printf "%s.%s is required for type %s." $path . $identity.type) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list PATH SELECTOR). */}}
{{- define "pullkey.validate.selector" -}}
{{- $path := first . -}}
{{- range (last . | default dict).matchExpressions -}}
  {{- if eq (has .operator (list "In" "NotIn")) (empty .values) -}}
    {{- fail (printf "%s has a bad expression for %s: In and NotIn need values, and Exists and DoesNotExist take none." $path .key) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* What entries of registries and argocd.registries share. Takes (list PATH ENTRY VALUES). */}}
{{- define "pullkey.validate.entry" -}}
{{- $path := first . -}}
{{- $entry := index . 1 -}}
{{- $values := last . -}}
{{- $host := include "pullkey.host" $entry.server -}}
{{- if not (regexMatch "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+$" $host) -}}
  {{- fail (printf "%s.server is %q, which is not a login server: give the host alone, such as contoso.azurecr.io." $path $entry.server) -}}
{{- end -}}
{{- $custom := ($values.cloud).registrySuffix | default "azurecr.io" | trim | lower | trimPrefix "." -}}
{{- if not (regexMatch (printf "[.](azurecr[.](io|us|cn)|%s)$" (regexQuoteMeta $custom)) $host) -}}
  {{- fail (printf "%s.server is %s, but an ACR login server ends in .azurecr.io, .azurecr.us or .azurecr.cn: correct it, or set cloud." $path $host) -}}
{{- end -}}
{{- $identity := $entry.identity | default "default" -}}
{{- if not (hasKey $values.identities $identity) -}}
  {{- fail (printf "%s uses the identity %q, which is not defined: add it under identities." $path $identity) -}}
{{- end -}}
{{- if and $entry.repositories $entry.allowPush -}}
  {{- fail (printf "%s has both repositories and allowPush: a token for listed repositories can only pull, so remove one." $path) -}}
{{- end -}}
{{- range $entry.repositories -}}
  {{- if regexMatch "[*?]" . -}}
    {{- fail (printf "%s.repositories has the wildcard %q, but ACR scopes a token to exact names: list each repository." $path .) -}}
  {{- else if regexMatch "[A-Z:@]|[.]azurecr[.]" . -}}
    {{- fail (printf "%s.repositories has %q: give a name such as shop/api, in lower case, with no registry or tag." $path .) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "pullkey.validate.registries" -}}
{{- $catchAlls := dict -}}
{{- range $index, $entry := .Values.registries -}}
  {{- $path := printf "registries[%d]" $index -}}
  {{- $host := include "pullkey.host" .server -}}
  {{- include "pullkey.validate.entry" (list $path . $.Values) -}}
  {{- include "pullkey.validate.selector" (list (print $path ".namespaceSelector") .namespaceSelector) -}}
  {{- if and .namespaces (kindIs "map" .namespaceSelector) -}}
    {{- fail (printf "%s has both namespaces and namespaceSelector: keep one, or list the server twice." $path) -}}
  {{- end -}}
  {{- with get $catchAlls $host -}}
    {{- fail (printf "%s can never match, because %s already gives %s to every namespace: move the narrower entry above it." $path . $host) -}}
  {{- end -}}
  {{- $selector := .namespaceSelector | default dict -}}
  {{- if and (has "*" (.namespaces | default (list "*"))) (not (or $selector.matchLabels $selector.matchExpressions)) -}}
    {{- $_ := set $catchAlls $host $path -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "pullkey.validate.argocd" -}}
{{- $hosts := list -}}
{{- range $index, $entry := .Values.argocd.registries -}}
  {{- $path := printf "argocd.registries[%d]" $index -}}
  {{- $host := include "pullkey.host" .server -}}
  {{- include "pullkey.validate.entry" (list $path . $.Values) -}}
  {{- if eq (dig (.identity | default "default") "type" "" $.Values.identities) "namespace" -}}
    {{- fail (printf "%s uses an identity of type namespace, but every Argo CD project shares these credentials: use another type." $path) -}}
  {{- end -}}
  {{- if has $host $hosts -}}
    {{- fail (printf "%s repeats %s, but Argo CD gets one credential for each registry: merge the entries." $path $host) -}}
  {{- end -}}
  {{- $hosts = append $hosts $host -}}
{{- end -}}
{{- end -}}

{{- define "pullkey.validate.secret" -}}
{{- $name := .Values.secretName -}}
{{- if has (dict "name" $name) (.Values.imagePullSecrets | default list) -}}
  {{- fail (printf "imagePullSecrets names %s, which pullkey itself writes, so pullkey could not start once it had expired: pull its image with the node's identity or another Secret." $name) -}}
{{- end -}}
{{- $taken := include "pullkey.argocdSecrets" . | fromJson | keys -}}
{{- $taken = append $taken (include "pullkey.tlsSecretName" .) -}}
{{- range .Values.identities -}}
  {{- range include "pullkey.secretRefs" . | fromJson }}{{ $taken = append $taken .name }}{{ end -}}
{{- end -}}
{{- if has $name $taken -}}
  {{- fail (printf "secretName is %s, which is also the name of a Secret that holds a certificate or a credential: rename one." $name) -}}
{{- end -}}
{{- $metadata := .Values.secretMetadata | default dict -}}
{{- range concat (keys ($metadata.labels | default dict)) (keys ($metadata.annotations | default dict)) | sortAlpha -}}
  {{- if or (hasPrefix "pullkey/" .) (has . (list "app.kubernetes.io/managed-by" "argocd.argoproj.io/secret-type")) -}}
    {{- fail (printf "secretMetadata sets %s, which pullkey decides itself: remove it." .) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "pullkey.validate.tls" -}}
{{- if eq (eq .source "secret") (empty .secretName) -}}
  {{- fail "tls.secretName and tls.source=secret go together: set both or neither." -}}
{{- end -}}
{{- if and .issuerRef (ne .source "certManager") -}}
  {{- fail "tls.issuerRef is used only with tls.source=certManager: set that, or remove it." -}}
{{- end -}}
{{- if and .issuerRef (not .issuerRef.name) -}}
  {{- fail "tls.issuerRef needs the issuer's name." -}}
{{- end -}}
{{- end -}}

{{- define "pullkey.validate.pod" -}}
{{- if eq (int .ports.webhook) (int .ports.admin) -}}
  {{- fail "ports.webhook and ports.admin are the same: give each its own port." -}}
{{- end -}}
{{- if and .hostNetwork .networkPolicy.enabled -}}
  {{- fail "networkPolicy has no effect on a pod with hostNetwork: turn one of them off." -}}
{{- end -}}
{{- $proxied := .proxy.httpsProxy -}}
{{- range .extraEnv }}{{ $proxied = or $proxied (eq (upper .name) "HTTPS_PROXY") }}{{ end -}}
{{- if and .proxy.apiServer (not $proxied) -}}
  {{- fail "proxy.apiServer needs a proxy: set proxy.httpsProxy, or HTTPS_PROXY in extraEnv." -}}
{{- end -}}
{{- if and .extraCaBundle (or (contains "PRIVATE KEY" .extraCaBundle) (not (contains "-----BEGIN CERTIFICATE-----" .extraCaBundle))) -}}
  {{- fail "extraCaBundle must be the text of PEM certificates, with no private key: use --set-file extraCaBundle=FILE." -}}
{{- end -}}
{{- if and .prometheusRule.enabled (not (or .serviceMonitor.enabled .prometheusRule.selector)) -}}
  {{- fail "prometheusRule needs to find pullkey's series: set serviceMonitor.enabled, or prometheusRule.selector if you scrape it another way." -}}
{{- end -}}
{{- end -}}
