{{- define "pullkey.webhook.common" -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
{{- /* No caBundle: pullkey keeps it, and a rendered one would undo that at each sync. */}}
clientConfig:
  service:
    name: {{ include "pullkey.fullname" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
    path: /mutate
    port: 443
{{- end -}}

{{- $selector := include "pullkey.patchedNamespaces" . | fromJson -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "pullkey.fullname" . | quote }}
  labels:
    {{- include "pullkey.labels" . | nindent 4 }}
  annotations:
    # AKS would otherwise edit the selectors, and the next upgrade would conflict with its edit.
    admissions.enforcer/disabled: "true"
    {{- if eq (toString .Values.backstop) "false" }}
    pullkey/without-backstop: "true"
    {{- end }}
    {{- with (.Values.lockLabels).except }}
    pullkey/excepted-labels: {{ join "," . | quote }}
    {{- end }}
webhooks:
  - name: pods.admission.pullkey
    {{- include "pullkey.webhook.common" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      {{- toYaml $selector | nindent 6 }}
    failurePolicy: {{ .Values.failurePolicy }}
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
  {{- if include "pullkey.needsGuard" . }}
  - name: guard.admission.pullkey
    {{- include "pullkey.webhook.common" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/ephemeralcontainers], operations: [UPDATE], scope: Namespaced}
    namespaceSelector:
      {{- toYaml $selector | nindent 6 }}
    # No other update of a pod, such as the removal of a finalizer, ever waits for pullkey.
    matchConditions:
      - name: changes-an-image
        expression: >-
          {{- range $index, $list := list "containers" "initContainers" "ephemeralContainers" }}
          {{ if $index }}|| {{ end }}has(object.spec.{{ $list }})
          && object.spec.{{ $list }}.map(c, c.?image) != oldObject.spec.?{{ $list }}.orValue([]).map(c, c.?image)
          {{- end }}
    failurePolicy: {{ .Values.failurePolicy }}
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
  {{- end }}
  {{- if .Values.injectServiceAccounts }}
  - name: accounts.admission.pullkey
    {{- include "pullkey.webhook.common" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts], operations: [CREATE, UPDATE], scope: Namespaced}
    namespaceSelector:
      {{- toYaml $selector | nindent 6 }}
    matchConditions:
      - name: not-pullkey
        expression: {{ printf "!(%s)" (include "pullkey.isOwnRequest" .) | quote }}
    # Kubernetes makes `default` accounts one at a time, so a wait here stalls every new namespace.
    failurePolicy: Ignore
    timeoutSeconds: 1
  {{- end }}
  # pullkey's own empty patches, which add or remove the reference without owning the field.
  # It covers every tenant's namespace, because clean-up happens after a namespace has opted out.
  - name: upkeep.admission.pullkey
    {{- include "pullkey.webhook.common" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts], operations: [UPDATE], scope: Namespaced}
    {{- with .Values.platformNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
    {{- end }}
    matchConditions:
      - name: only-pullkey
        expression: {{ include "pullkey.isOwnRequest" . | quote }}
    failurePolicy: Ignore
    timeoutSeconds: 5
