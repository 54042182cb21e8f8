{{- if and .Values.fence.enabled .Values.repairPods -}}
{{ include "pullkey.fence.policy" (list . "pods" "" "pods" (list "DELETE") dict) }}
  variables:
    {{- include "pullkey.fence.optedIn" . | nindent 4 }}
    - name: containers
      expression: >-
        oldObject.status.?initContainerStatuses.orValue([])
        + oldObject.status.?containerStatuses.orValue([])
        + oldObject.status.?ephemeralContainerStatuses.orValue([])
  validations:
    - message: pullkey may delete only a pod that has never started a container
      expression: >-
        oldObject.status.phase == 'Pending' && variables.containers.all(c,
          !has(c.containerID) && c.restartCount == 0 && !c.?lastState.?terminated.hasValue()
          && !c.?state.?running.hasValue() && !c.?state.?terminated.hasValue())
    - message: pullkey may delete only a pod that is failing to pull
      expression: variables.containers.exists(c, c.?state.?waiting.?reason.orValue('') in ['ErrImagePull', 'ImagePullBackOff'])
    - message: pullkey may delete only a pod that lacks the reference
      expression: {{ printf "oldObject.spec.?imagePullSecrets.orValue([]).all(s, s.?name.orValue('') != %s)" (toJson .Values.secretName) | toJson }}
    - message: pullkey may delete only a pod of a ReplicaSet, a StatefulSet or a DaemonSet
      expression: >-
        oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)
          && o.apiVersion == 'apps/v1' && o.kind in ['ReplicaSet', 'StatefulSet', 'DaemonSet'])
    - message: pullkey may not delete a pod that has opted out
      expression: >-
        oldObject.metadata.?labels[?'pullkey/inject'].orValue('') != 'disabled'
        && oldObject.metadata.?annotations[?'pullkey/inject'].orValue('') != 'disabled'
    - message: pullkey may delete a pod only in a namespace whose pods it patches
      expression: {{ printf "variables.optedIn && !(request.namespace in %s)" (list "kube-system" .Release.Namespace | toJson) | toJson }}
{{- end }}
