{{- /*
Adds the reference inside the API server, so that a pod which is created while no replica answers still has it.
The webhook runs afterwards. It takes the marker off, and the reference too where it would not have added it.
*/ -}}

{{- $group := "admissionregistration.k8s.io" -}}
{{- $version := "" -}}
{{- range list "v1beta1" "v1" -}}
  {{- if $.Capabilities.APIVersions.Has (printf "%s/%s/MutatingAdmissionPolicy" $group .) }}{{ $version = . }}{{ end -}}
{{- end -}}
{{- $choice := dig "backstop" "auto" .Values.AsMap | toString -}}
{{- if eq $choice "true" }}{{ $version = $version | default "v1" }}{{ end -}}

{{- /* How each image on a granted host starts. One with no host at all is Docker Hub's. */ -}}
{{- $starts := list -}}
{{- range .Values.registries -}}
  {{- $host := include "pullkey.host" .server -}}
  {{- if not (or .deny .addRepositories) -}}
    {{- $isStatic := eq (dig (.identity | default "default") "type" "" $.Values.identities) "static" -}}
    {{- $starts = append $starts (print (regexQuoteMeta $host) (ternary "(:443)?/" "/" $isStatic)) -}}
    {{- if eq $host "docker.io" -}}
      {{- $starts = append $starts "(index|registry-1)[.]docker[.]io/|registry[.]hub[.]docker[.]com/|[^/]*$|[^/.:A-Z]*/" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if and $version $starts (ne $choice "false") -}}
{{- $name := include "pullkey.fullname" . -}}
{{- $isOurs := printf "orValue('').matches(%s)" (printf "^(%s)" (uniq $starts | join "|") | toJson) -}}
{{- $secret := toJson .Values.secretName -}}
apiVersion: {{ $group }}/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-backstop
  labels:
    {{- include "pullkey.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-backstop
---
apiVersion: {{ $group }}/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-backstop
  labels:
    {{- include "pullkey.labels" . | nindent 4 }}
  annotations:
    admissions.enforcer/disabled: "true"
# There are no variables or parameters: before Kubernetes 1.36, either can harm the API server.
spec:
  failurePolicy: Ignore
  # A second run would put back what the webhook has taken out.
  reinvocationPolicy: Never
  matchConstraints:
    # The API server's defaults, spelled out so that a second apply changes nothing.
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      {{- include "pullkey.patchedNamespaces" . | fromJson | toYaml | nindent 6 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  # Every condition of a list is evaluated, so this is one that can stop early. Most pods inherit the reference.
  matchConditions:
    - name: needs-the-reference
      expression: >-
        !object.spec.?imagePullSecrets.orValue([]).exists(s, s.?name.orValue('') == {{ $secret }})
        && (object.spec.?containers.orValue([]).exists(c, c.?image.{{ $isOurs }})
        || object.spec.?initContainers.orValue([]).exists(c, c.?image.{{ $isOurs }})
        || object.spec.?volumes.orValue([]).exists(v, v.?image.?reference.{{ $isOurs }}))
        && object.metadata.?labels[?'pullkey/inject'].orValue('') != 'disabled'
        && object.metadata.?annotations[?'pullkey/inject'].orValue('') != 'disabled'
        && !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [has(object.spec.imagePullSecrets)
          ? JSONPatch{op: 'add', path: '/spec/imagePullSecrets/-', value: {'name': {{ $secret }}}}
          : JSONPatch{op: 'add', path: '/spec/imagePullSecrets', value: [{'name': {{ $secret }}}]},
          has(object.metadata.annotations)
          ? JSONPatch{op: 'add', path: '/metadata/annotations/pullkey~1backstop',
          value: object.metadata.annotations[?'pullkey/backstop'].optMap(others, others + ',').orValue('') + {{ toJson $name }}}
          : JSONPatch{op: 'add', path: '/metadata/annotations', value: {'pullkey/backstop': {{ toJson $name }}}}]
{{- end }}
