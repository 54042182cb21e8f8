{{- if .Values.fence.enabled -}}
{{- $secret := toJson .Values.secretName -}}
{{ include "pullkey.fence.policy" (list . "accounts" "" "serviceaccounts" (list "UPDATE") dict) }}
  validations:
    - message: pullkey may add or remove only its own entry in imagePullSecrets
      expression: >-
        object.?imagePullSecrets.orValue([]).filter(entry, entry.?name.orValue("") != {{ $secret }})
        == oldObject.?imagePullSecrets.orValue([]).filter(entry, entry.?name.orValue("") != {{ $secret }})
    - message: pullkey may change no other field of a ServiceAccount
      expression: >-
        {{ include "pullkey.fence.sameExcept" (list "object" "oldObject" "metadata" "imagePullSecrets") }}
    - message: pullkey may not change a ServiceAccount's owners or finalizers
      expression: >-
        {{ include "pullkey.fence.sameExcept" (list "object.metadata" "oldObject.metadata" "labels" "annotations" "managedFields") }}
    # The API server records what a request sets before any webhook runs, and pullkey's patch sets
    # nothing. So if managedFields is unchanged, the rest was done by webhooks. Pinning the manager's
    # name stops a request from hiding in somebody else's entry.
    - message: pullkey may change a ServiceAccount only by an empty patch
      expression: >-
        object.metadata.?managedFields.orValue([]) == oldObject.metadata.?managedFields.orValue([])
        && dyn(request.options).?fieldManager.orValue("").matches("^pullkey($|-self-test$|-withdraw:)")
    {{- range list "labels" "annotations" }}
    {{- $new := printf "object.metadata.?%s" . }}
    {{- $old := printf "oldObject.metadata.?%s" . }}
    {{- if $.Values.fence.tolerateAccountMutators }}
    # managedFields shows no removal of an unowned key, and nothing at all on an account that has no
    # entry yet. So no key may go, and those that carry rights are held by name.
    - message: pullkey may not remove a ServiceAccount's {{ . }}
      expression: >-
        {{ $old }}.orValue({}).all(key, {{ $new }}[?key].hasValue())
    - message: pullkey may not set {{ . }} that Kubernetes, a cloud or a deployment tool acts on
      expression: >-
        {{ $new }}.orValue({}).all(key, {{ $new }}[?key] == {{ $old }}[?key]
          || key.matches("^app[.]kubernetes[.]io/(name|version|component|part-of)$")
          || !key.matches("(^|[.])(pullkey|kubernetes.io|k8s.io|openshift.io|azure.workload.identity|azure.com|microsoft.com|amazonaws.com|gke.io|google.com|hashicorp.com|argoproj.io|fluxcd.io|helm.sh)/"))
    {{- else }}
    - message: pullkey may not change a ServiceAccount's {{ . }}
      expression: >-
        {{ $new }}.orValue({}) == {{ $old }}.orValue({})
    {{- end }}
    {{- end }}
{{- end }}
