{{/* What the schema cannot say in a sentence. A mistake fails here, before any pod is replaced.
tests/chart/cases.yaml holds these checks to those of the binary. */}}

{{- define "pullkey.validate" -}}
{{- if not .Values.image.repository -}}
  {{- fail "image.repository is required, because no image is published: build the Dockerfile, push the image to a registry that your nodes can pull from, and name it here. `pullkey install` does all three." -}}
{{- end -}}
{{- if not (regexMatch `^([A-Za-z0-9.-]+(:[0-9]+)?/|\[[0-9a-fA-F:]+\](:[0-9]+)?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*$` .Values.image.repository) -}}
  {{- fail "image.repository must be a name such as registry.example/pullkey: in lower case, with no https://, tag or digest." -}}
{{- end -}}
{{- /* YAML gives 1 for 1.0. A number as large as a build's is taken as written. */ -}}
{{- if and (kindIs "float64" .Values.image.tag) (lt (int64 .Values.image.tag) 100) -}}
  {{- fail "image.tag is a number, so 1.0 cannot be told from 1: put it in quotes." -}}
{{- end -}}
{{- if and (kindIs "string" .Values.image.tag) (not (regexMatch `^(\w[\w.-]{0,127}(@sha256:[0-9a-f]{64})?)?$` .Values.image.tag)) -}}
  {{- fail "image.tag may have up to 128 letters, digits, `_`, `.` and `-`." -}}
{{- end -}}
{{- if not (or .Values.registries .Values.argocd.registries) -}}
  {{- fail "registries is empty: list at least one, such as [{server: contoso.azurecr.io}]." -}}
{{- end -}}
{{- if and .Values.cloud (not (and .Values.cloud.registrySuffix .Values.cloud.authorityHost)) -}}
  {{- fail "cloud needs both registrySuffix and authorityHost." -}}
{{- end -}}
{{- with .Values.cloud -}}
  {{- if not (include "pullkey.isDomain" (.registrySuffix | trim | lower | trimPrefix ".")) -}}
    {{- fail "cloud.registrySuffix must be the domain that the cloud's login servers end in, such as .azurecr.example." -}}
  {{- end -}}
  {{- include "pullkey.validate.authority" (list "cloud" .authorityHost) -}}
{{- end -}}
{{- if not (include "pullkey.lastsBetween" (list .Values.renewEvery 1 86400)) -}}
  {{- fail (printf "renewEvery is %q: write a duration from 1s to 24h, such as 30m." .Values.renewEvery) -}}
{{- end -}}
{{- if regexMatch "^[0-9]|[.]" (include "pullkey.fullname" .) -}}
  {{- fail "The release's name has a dot or starts with a digit, which a Service's name cannot: choose another, or set fullnameOverride." -}}
{{- end -}}
{{- include "pullkey.validate.copies" . -}}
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

{{/* Helm gives every subchart the same .Release, which is the only way for copies to see each other. */}}
{{- define "pullkey.validate.copies" -}}
{{- $copies := append (.Release.pullkeyCopies | default list) (include "pullkey.copy" .) -}}
{{- $_ := set .Release "pullkeyCopies" $copies -}}
{{- if and (rest $copies) (ne (len $copies) (len (compact $copies | uniq))) -}}
  {{- fail "This release has the chart more than once, so the copies would merge: give each an alias and a fullnameOverride of its own. One that is installed already keeps its name if that is its fullnameOverride." -}}
{{- end -}}
{{- end -}}

{{/* Not empty if this is a host name in lower case, with a dot. */}}
{{- define "pullkey.isDomain" -}}
{{- $label := "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?" -}}
{{- if and (le (len .) 253) (regexMatch (printf "^%s([.]%s)+$" $label $label) .) }}true{{ end -}}
{{- end -}}

{{/* Takes (list DURATION LEAST MOST), with the last two in seconds. Not empty if it is within them. */}}
{{- define "pullkey.lastsBetween" -}}
{{- $units := dict "nanos|nsec|ns" 1e-9 "usec|us" 1e-6 "millis|msec|ms" 1e-3 "s|secs?|seconds?" 1 "m|mins?|minutes?" 60
  "h|hrs?|hours?" 3600 "d|days?" 86400 "w|wks?|weeks?" 604800 -}}
{{- $seconds := 0.0 -}}
{{- range $part := regexFindAll "[0-9.]+ ?[a-z]+" (first .) -1 -}}
  {{- /* An unknown unit is longer than any limit. */ -}}
  {{- $length := 1e99 -}}
  {{- range $unit, $known := $units -}}
    {{- if regexMatch (printf "[0-9 ](%s)$" $unit) $part }}{{ $length = $known }}{{ end -}}
  {{- end -}}
  {{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" $part) $length) -}}
{{- end -}}
{{- if and (ge $seconds (float64 (index . 1))) (le $seconds (float64 (last .))) }}true{{ end -}}
{{- end -}}

{{/* Takes (list PATH AUTHORITY). */}}
{{- define "pullkey.validate.authority" -}}
{{- if not (regexMatch "^(https://)?([-a-z0-9._]+|\\[[0-9a-f:]+\\])(:[0-9]{1,5})?/?$" (last . | trim | lower)) -}}
  {{- fail (printf "%s.authorityHost must be an HTTPS address with no path, such as https://login.microsoftonline.com." (first .)) -}}
{{- end -}}
{{- end -}}

{{/* Takes (list PATH IDENTITY). No message repeats a value, which may be a misplaced secret. */}}
{{- define "pullkey.validate.ids" -}}
{{- $path := first . -}}
{{- $guid := "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$" -}}
{{- range $key, $value := pick (last .) "clientId" "objectId" "tenantId" "resourceId" "endpoint" "authorityHost" -}}
  {{- $value = $value | trim | lower -}}
  {{- if and (has $key (list "clientId" "objectId")) (not (regexMatch $guid $value)) -}}
    {{- fail (printf "%s.%s is not a GUID such as 11111111-2222-3333-4444-555555555555: copy the id from Azure." $path $key) -}}
  {{- else if and (eq $key "tenantId") (not (or (regexMatch $guid $value) (include "pullkey.isDomain" $value))) -}}
    {{- fail (printf "%s.tenantId is neither a GUID nor a domain name: `az account show --query tenantId` prints it." $path) -}}
  {{- else if and (eq $key "resourceId") (not (hasPrefix "/subscriptions/" $value)) -}}
    {{- fail (printf "%s.resourceId must start with /subscriptions/: a GUID goes in clientId or objectId." $path) -}}
  {{- else if and (eq $key "endpoint") (not (regexMatch "^https?://([-a-z0-9._]+|\\[[0-9a-f:]+\\])(:[0-9]{1,5})?/?$" $value)) -}}
    {{- fail (printf "%s.endpoint must be an HTTP address with no path." $path) -}}
  {{- else if eq $key "authorityHost" -}}
    {{- include "pullkey.validate.authority" (list $path $value) -}}
  {{- end -}}
{{- end -}}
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
  "namespace" (list "tenantId" "audience" "authorityHost")
  "static" (list "username" "passwordRef")) $identity.type -}}
{{- range $key, $_ := omit $identity "type" -}}
  {{- if not (has $key $allowed) -}}
    {{- fail (printf "%s.%s does not apply to type %s, which takes %s." $path $key $identity.type (join ", " $allowed)) -}}
  {{- end -}}
{{- end -}}
{{- $required := list "tenantId" "clientId" -}}
{{- if eq $identity.type "namespace" -}}
  {{- $required = list "tenantId" -}}
{{- else if eq $identity.type "static" -}}
  {{- $required = $allowed -}}
  {{- if regexMatch "[:\\p{Cc}]" ($identity.username | default "") -}}
    {{- fail (printf "%s.username has a colon or a control character: give the registry's user name." $path) -}}
  {{- end -}}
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
{{- include "pullkey.validate.ids" . -}}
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
{{- if and (eq .source "builtIn") (not (include "pullkey.lastsBetween" (list .validity 30 (mul 3653 86400)))) -}}
  {{- fail (printf "tls.validity is %s: write a duration from 30s to 10 years, such as 365d." .validity) -}}
{{- end -}}
{{- if and (eq .source "certManager") (not (include "pullkey.lastsBetween" (list .validity 3600 (mul 3653 86400)))) -}}
  {{- fail (printf "tls.validity is %s, but cert-manager takes an hour or more: write a duration from 1h to 10 years." .validity) -}}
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
{{- if and .hostNetwork (has 10250 (list (int .ports.webhook) (int .ports.admin))) -}}
  {{- fail "With hostNetwork, port 10250 is the kubelet's: choose another." -}}
{{- end -}}
{{- if and .hostNetwork .networkPolicy.enabled -}}
  {{- fail "networkPolicy has no effect on a pod with hostNetwork: turn one of them off." -}}
{{- end -}}
{{- $proxied := .proxy.httpsProxy -}}
{{- range .extraEnv }}{{ $proxied = or $proxied (eq (upper .name) "HTTPS_PROXY") }}{{ end -}}
{{- if and .proxy.apiServer (not $proxied) -}}
  {{- fail "proxy.apiServer needs a proxy: set proxy.httpsProxy, or HTTPS_PROXY in extraEnv." -}}
{{- end -}}
{{- if and .proxy.apiServer .proxy.httpsProxy (not (regexMatch "(?i)^((https?|socks5h?)://)?[^ /]+/?$" .proxy.httpsProxy)) -}}
  {{- fail "With proxy.apiServer, proxy.httpsProxy must be an address such as http://proxy.example:3128." -}}
{{- end -}}
{{- $pem := .extraCaBundle | default "" -}}
{{- $whole := len (regexFindAll "-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\\s]+-----END CERTIFICATE-----" $pem -1) -}}
{{- if and $pem (or (contains "PRIVATE KEY" $pem) (eq $whole 0) (ne $whole (len (regexFindAll "-----BEGIN CERTIFICATE-----" $pem -1)))) -}}
  {{- fail "extraCaBundle must be the text of whole PEM certificates, with no private key: use --set-file extraCaBundle=FILE." -}}
{{- end -}}
{{- if and .prometheusRule.enabled (not (or .serviceMonitor.enabled .prometheusRule.selector)) -}}
  {{- fail "prometheusRule needs to find pullkey's series: set serviceMonitor.enabled, or prometheusRule.selector if you scrape it another way." -}}
{{- end -}}
{{- end -}}
