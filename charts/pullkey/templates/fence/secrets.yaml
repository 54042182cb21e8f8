{{- if .Values.fence.enabled -}}
{{- $forms := dict -}}
{{- $urls := dict -}}
{{- if eq .Values.tls.source "builtIn" -}}
  {{- $_ := set $forms (printf "%s/%s" .Release.Namespace (include "pullkey.tlsSecretName" .)) "certificate" -}}
{{- end -}}
{{- range $name, $secret := include "pullkey.argocdSecrets" . | fromJson -}}
  {{- $_ := set $forms (printf "%s/%s" $.Values.argocd.namespace $name) $secret.form -}}
  {{- $_ := set $urls $name (b64enc $secret.url) -}}
{{- end -}}
{{- $names := list .Values.secretName -}}
{{- range keys $forms | sortAlpha }}{{ $names = append $names (base .) }}{{ end -}}
{{ include "pullkey.fence.policy" (list . "secrets" "" "secrets" (list "CREATE" "UPDATE" "DELETE") (dict "names" $names)) }}
  variables:
    {{- include "pullkey.fence.optedIn" . | nindent 4 }}
    # Which of pullkey's Secrets this is, or "" for none of them.
    - name: form
      expression: >-
        request.name == {{ toJson .Values.secretName }} ? "pull" :
        dyn({{ toJson $forms }})[?(request.namespace + "/" + request.name)].orValue("")
    - name: type
      expression: >-
        {"pull": "kubernetes.io/dockerconfigjson", "certificate": "kubernetes.io/tls"}[?variables.form].orValue("Opaque")
    - name: keys
      expression: >-
        {
          "pull": [".dockerconfigjson"],
          "certificate": ["tls.crt", "tls.key", "ca.crt"],
          "helm": ["type", "url", "enableOCI", "username", "password"],
          "oci": ["type", "url", "username", "password"],
          "helm-root": ["type", "url", "enableOCI", "username", "password"]
        }[?variables.form].orValue([])
    - name: argocdType
      expression: >-
        {"helm": "repo-creds", "oci": "repo-creds", "helm-root": "repository"}[?variables.form].orValue("")
    - name: managed
      expression: >-
        oldObject.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") == "pullkey"
        || oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.?manager.orValue("") == "pullkey")
    - name: adoptable
      {{- if .Values.adoptExisting }}
      expression: >-
        request.operation == "UPDATE" && variables.form == "pull" && oldObject.type == variables.type && variables.optedIn
      {{- else }}
      expression: "false"
      {{- end }}
    - name: deleting
      expression: request.operation == "DELETE"
    - name: creating
      expression: request.operation == "CREATE"
  validations:
    - message: pullkey may write only the Secrets that its installation names
      expression: variables.form != ""
    - message: pullkey may create its pull Secret only in a namespace that has opted in
      expression: >-
        !variables.creating || variables.form != "pull" || variables.optedIn
    - message: pullkey may change or delete only a Secret that it manages
      expression: variables.creating || variables.form == "certificate" || variables.managed || variables.adoptable
    - message: pullkey may not give this Secret another type
      expression: variables.deleting || object.type == variables.type
    # What somebody else added survives pullkey's apply, and must not block a renewal.
    - message: pullkey may not write other data keys in this Secret
      expression: >-
        variables.deleting || object.?data.orValue({}).all(key,
          key in variables.keys || (!variables.creating && oldObject.?data[?key] == object.?data[?key]))
    - message: pullkey may not give this Secret another argocd.argoproj.io/secret-type
      expression: >-
        variables.deleting || ["argocd.argoproj.io/secret-type"].all(key,
          object.metadata.?labels[?key].orValue("") == variables.argocdType
          || (!variables.creating && object.metadata.?labels[?key] == oldObject.metadata.?labels[?key]))
    {{- with $urls }}
    - message: pullkey may not point an Argo CD credential at another URL
      expression: >-
        variables.deleting || variables.argocdType == ""
        || dyn(object).?data.?url.orValue("") == {{ toJson . }}[request.name]
    {{- end }}
    - message: pullkey may not make a Secret immutable
      expression: >-
        variables.deleting || !object.?immutable.orValue(false)
        || (!variables.creating && oldObject.?immutable.orValue(false))
{{- end }}
