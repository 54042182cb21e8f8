{{/* The checks of registries and argocd.registries. */}}

{{/* Takes (list PATH PATTERNS). */}}
{{- define "pullkey.validate.patterns" -}}
{{- $path := first . -}}
{{- $dns := "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?" -}}
{{- $variable := printf "[{](namespace|labels[.](%s([.]%s)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)[}]" $dns $dns -}}
{{- range last . -}}
  {{- $sample := regexReplaceAll $variable (trim .) "x" -}}
  {{- $name := trimSuffix "/*" $sample -}}
  {{- /* Plain names keep the looser rule that they were released with. */ -}}
  {{- $part := ternary "[a-z0-9]([-a-z0-9_.]*[a-z0-9])?" "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*" (eq $name (trim .)) -}}
  {{- if contains "{" $name -}}
    {{- fail (printf "%s has %q, with an unknown variable: write {namespace}, or {labels.KEY} with a label's key." $path .) -}}
  {{- else if regexMatch "[*?]" $name -}}
    {{- fail (printf "%s has %q, whose wildcard is not a whole last part: write a prefix such as shop/*, or remove the key to grant the whole registry." $path .) -}}
  {{- else if or (gt (len $name) 255) (regexMatch "^[^/]+[.]azurecr[.](io|us|cn)/" $sample) (not (regexMatch (printf "^(/%s)+$" $part) (print "/" $name))) -}}
    {{- fail (printf "%s has %q: give a name such as shop/api, in lower case, with no registry or tag." $path .) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list PATH ENTRY KEYS WHY). Fails on the first of the keys that the entry sets. */}}
{{- define "pullkey.validate.without" -}}
{{- range $key := index . 2 -}}
  {{- if get (index $ 1) $key -}}
    {{- fail (printf "%s.%s %s." (first $) $key (last $)) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list PATH HOST VALUES). An Entra token must never go to a host outside Azure. */}}
{{- define "pullkey.validate.acr" -}}
{{- $path := first . -}}
{{- $host := index . 1 -}}
{{- $custom := ((last .).cloud).registrySuffix | default "azurecr.io" | trim | lower | trimPrefix "." -}}
{{- if contains ":" $host -}}
  {{- fail (printf "%s.server is %s, which has a port and so is not a login server: remove it, or use a static identity." $path $host) -}}
{{- else if not (regexMatch (printf "[.](azurecr[.](io|us|cn)|%s)$" (regexQuoteMeta $custom)) $host) -}}
  {{- fail (printf "%s.server is %s, but an ACR login server ends in .azurecr.io, .azurecr.us or .azurecr.cn: correct it, or set cloud. Another registry needs a static identity." $path $host) -}}
{{- else if regexMatch "^[^.]+[.][^.]+[.]data[.]" $host -}}
  {{- fail (printf "%s.server is %s, a data endpoint, which takes no credential: give the login server." $path $host) -}}
{{- else if contains ".privatelink." $host -}}
  {{- fail (printf "%s.server is %s, the name in the private DNS zone, which the registry's certificate does not have: write %s." $path $host (replace ".privatelink." "." $host)) -}}
{{- end -}}
{{- end -}}

{{/* What entries of both lists share. Takes (list PATH ENTRY VALUES). */}}
{{- define "pullkey.validate.entry" -}}
{{- $path := first . -}}
{{- $entry := index . 1 -}}
{{- $values := last . -}}
{{- $host := include "pullkey.host" $entry.server -}}
{{- $name := regexReplaceAll ":[1-9][0-9]{0,4}$" $host "" -}}
{{- if or (gt (trimPrefix $name $host | trimPrefix ":" | atoi) 65535) (not (include "pullkey.isDomain" (ternary $name (print $name ".x") (contains "." $name)))) -}}
  {{- fail (printf "%s.server is %q, which is not a login server: give the host alone, such as contoso.azurecr.io." $path $entry.server) -}}
{{- end -}}
{{- $identity := $entry.identity | default "default" -}}
{{- $granting := list "identity" "repositories" "allowPush" -}}
{{- if $entry.deny -}}
  {{- include "pullkey.validate.without" (list $path $entry (append $granting "addRepositories") "cannot stand beside deny, which gives nothing: remove one") -}}
{{- else if $entry.addRepositories -}}
  {{- include "pullkey.validate.without" (list $path $entry $granting "cannot stand beside addRepositories, which adds to another entry under that entry's identity: remove one") -}}
  {{- include "pullkey.validate.acr" (list $path $host $values) -}}
  {{- include "pullkey.validate.patterns" (list (print $path ".addRepositories") $entry.addRepositories) -}}
{{- else if eq (dig $identity "type" "" $values.identities) "static" -}}
  {{- include "pullkey.validate.without" (list $path $entry (rest $granting) "has no effect on a static identity, whose password is copied as it is: remove it, and limit the account at its registry") -}}
  {{- if not (or $entry.namespaces (hasKey $entry "namespaceSelector")) -}}
    {{- fail (printf "%s has a static password, which does not expire: name the namespaces that may have it, or write namespaces: [\"*\"] for all." $path) -}}
  {{- end -}}
{{- else -}}
  {{- $isDefined := hasKey $values.identities $identity -}}
  {{- if or $isDefined (not $entry.identity) }}{{ include "pullkey.validate.acr" (list $path $host $values) }}{{ end -}}
  {{- if not $isDefined -}}
    {{- fail (printf "%s uses the identity %q, which is not defined: add it under identities." $path $identity) -}}
  {{- end -}}
  {{- if and $entry.repositories $entry.allowPush -}}
    {{- fail (printf "%s has both repositories and allowPush: a token for listed repositories can only pull, so remove one." $path) -}}
  {{- end -}}
  {{- include "pullkey.validate.patterns" (list (print $path ".repositories") ($entry.repositories | default list)) -}}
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
  {{- if and (hasKey . "namespaceSelector") (not (kindIs "map" .namespaceSelector)) -}}
    {{- fail (printf "%s.namespaceSelector is empty: fill it in, or remove the key." $path) -}}
  {{- end -}}
  {{- $everywhere := not .namespaces -}}
  {{- range .namespaces -}}
    {{- if not (regexMatch "^[^-](.{0,61}[^-])?$" .) -}}
      {{- fail (printf "%s.namespaces has %q, which can match no namespace: a name has up to 63 characters, and neither starts nor ends with a dash." $path .) -}}
    {{- end -}}
    {{- $everywhere = or $everywhere (empty (trimAll "*" .)) -}}
  {{- end -}}
  {{- $decides := not .addRepositories -}}
  {{- $effect := list (.deny | default false) (.identity | default "default") -}}
  {{- with and $decides (get $catchAlls $host) -}}
    {{- /* Values may repeat a login under several of Docker Hub's names. */ -}}
    {{- if not (and (eq $host "docker.io") (not $entry.deny) (deepEqual .effect $effect)) -}}
      {{- fail (printf "%s can never match, because %s already decides %s for every namespace: move the narrower entry above it." $path .path $host) -}}
    {{- end -}}
  {{- end -}}
  {{- $selector := .namespaceSelector | default dict -}}
  {{- if and $decides $everywhere (not (or $selector.matchLabels $selector.matchExpressions)) -}}
    {{- $_ := set $catchAlls $host (dict "path" $path "effect" $effect) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "pullkey.validate.argocd" -}}
{{- $hosts := list -}}
{{- range $index, $entry := .Values.argocd.registries -}}
  {{- $path := printf "argocd.registries[%d]" $index -}}
  {{- $host := include "pullkey.host" .server -}}
  {{- $type := dig (.identity | default "default") "type" "" $.Values.identities -}}
  {{- if has $type (list "namespace" "static") -}}
    {{- fail (printf "%s uses an identity of type %s, but every Argo CD project shares these credentials: use another type." $path $type) -}}
  {{- end -}}
  {{- include "pullkey.validate.entry" (list $path . $.Values) -}}
  {{- if contains "{" (join "" .repositories) -}}
    {{- fail (printf "%s.repositories has a template, but every Argo CD project shares these credentials: write the name or the prefix itself." $path) -}}
  {{- end -}}
  {{- if has $host $hosts -}}
    {{- fail (printf "%s repeats %s, but Argo CD gets one credential for each registry: merge the entries." $path $host) -}}
  {{- end -}}
  {{- $hosts = append $hosts $host -}}
{{- end -}}
{{- end -}}
