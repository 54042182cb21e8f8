{{- $name := include "pullkey.fullname" . -}}
{{- $builtInTls := eq .Values.tls.source "builtIn" -}}
{{- $annotations := dict "checksum/config" (print (include "pullkey.config" .) .Values.extraCaBundle | sha256sum) -}}
{{- /*
A pod reads its files from its own annotations, so it keeps them if it restarts during a later
upgrade. Annotations may take 256 KiB together, so a file too large for half of that comes from the ConfigMap.
*/ -}}
{{- $room := 131072 -}}
{{- $configSources := list -}}
{{- range $file, $text := include "pullkey.files" . | fromJson -}}
  {{- if le (len $text) (int $room) -}}
    {{- $room = sub $room (len $text) -}}
    {{- $_ := set $annotations (print "pullkey/" $file) $text -}}
    {{- $item := dict "path" $file "fieldRef" (dict "fieldPath" (printf "metadata.annotations['pullkey/%s']" $file)) -}}
    {{- $configSources = append $configSources (dict "downwardAPI" (dict "items" (list $item))) -}}
  {{- else -}}
    {{- $configSources = append $configSources (dict "configMap" (dict "name" $name "items" (list (dict "key" $file "path" $file)))) -}}
  {{- end -}}
{{- end -}}
{{- /* A volume for each identity, so that one missing Secret cannot stop another's files from rotating. */ -}}
{{- $identityVolumes := list -}}
{{- range $identity, $settings := .Values.identities -}}
  {{- with include "pullkey.identitySources" $settings | fromJsonArray -}}
    {{- $identityVolumes = append $identityVolumes (dict "identity" $identity "sources" .) -}}
  {{- end -}}
{{- end -}}
{{- /* Under strict mTLS, a sidecar would refuse the API server. Istio lets the label win over the annotation. */ -}}
{{- $sidecar := "sidecar.istio.io/inject" -}}
{{- $podLabels := merge (dict) (.Values.podLabels | default dict) (dict $sidecar (get (.Values.podAnnotations | default dict) $sidecar | default "false")) -}}
{{- /* A constraint with no selector would spread nothing. */ -}}
{{- $ownPods := dict "matchLabels" (include "pullkey.selectorLabels" . | fromYaml) -}}
{{- $spread := list -}}
{{- range .Values.topologySpreadConstraints -}}
  {{- $spread = append $spread (set (deepCopy .) "labelSelector" (.labelSelector | default $ownPods)) -}}
{{- else -}}
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" -}}
    {{- $constraint := dict "topologyKey" . "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" "matchLabelKeys" (list "pod-template-hash") -}}
    {{- $spread = append $spread (set $constraint "labelSelector" $ownPods) -}}
  {{- end -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pullkey.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  # Gives the API server time to learn of a ready pod before anything relies on it.
  minReadySeconds: 2
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # The old pod holds the node's ports, so it has to go first.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "pullkey.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "pullkey.labelsWith" (list . $podLabels) | nindent 8 }}
      annotations:
        {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name | quote }}
      priorityClassName: {{ .Values.priorityClassName | default $name | quote }}
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "dnsConfig" }}
      {{- with $value }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- toYaml $spread | nindent 8 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: pullkey
          image: {{ include "pullkey.image" . | toJson }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/pullkey/config/config.yaml
            - --name={{ $name }}
            {{- /* The fence names this namespace in text, so a copy that is moved elsewhere must not work. */}}
            - --namespace={{ .Release.Namespace }}
            - --listen=:{{ int .Values.ports.webhook }}
            - --admin-listen=:{{ int .Values.ports.admin }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if $builtInTls }}
            - --tls-validity={{ .Values.tls.validity }}
            {{- else }}
            - --tls-cert=/etc/pullkey/tls/tls.crt
            - --tls-key=/etc/pullkey/tls/tls.key
            - --tls-ca=/etc/pullkey/tls/ca.crt
            {{- end }}
            {{- if .Values.extraCaBundle }}
            - --extra-ca=/etc/pullkey/config/extra-ca.pem
            {{- end }}
            {{- if .Values.proxy.apiServer }}
            - --proxy-api-server
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # So that `pullkey check` in this pod sees what the server sees.
            - {name: PULLKEY_CONFIG, value: /etc/pullkey/config/config.yaml}
            {{- if .Values.extraCaBundle }}
            - {name: PULLKEY_EXTRA_CA, value: /etc/pullkey/config/extra-ca.pem}
            {{- end }}
            {{- range $variable, $value := dict "HTTPS_PROXY" .Values.proxy.httpsProxy "NO_PROXY" .Values.proxy.noProxy }}
            {{- with $value }}
            - name: {{ $variable }}
              {{- /* The kubelet expands $(NAME), and reads $$ as one dollar sign. */}}
              value: {{ replace "$" "$$" . | toJson }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ int .Values.ports.webhook }}}
            - {name: admin, containerPort: {{ int .Values.ports.admin }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: configuration, mountPath: /etc/pullkey/config, readOnly: true}
            {{- if not $builtInTls }}
            - {name: tls, mountPath: /etc/pullkey/tls, readOnly: true}
            {{- end }}
            {{- range $index, $volume := $identityVolumes }}
            - {name: identity-{{ $index }}, mountPath: /etc/pullkey/identities/{{ $volume.identity }}, readOnly: true}
            {{- end }}
      volumes:
        - name: configuration
          projected:
            sources:
              {{- toYaml $configSources | nindent 14 }}
        {{- if not $builtInTls }}
        - name: tls
          secret: {secretName: {{ include "pullkey.tlsSecretName" . | quote }}}
        {{- end }}
        {{- range $index, $volume := $identityVolumes }}
        - name: identity-{{ $index }}
          projected:
            sources:
              {{- toYaml $volume.sources | nindent 14 }}
        {{- end }}
