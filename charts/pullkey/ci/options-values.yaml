# The options that need no other operator.
image:
  repository: registry.example/pullkey
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
imagePullSecrets: [{name: mirror}]
registries:
  - server: contoso.azurecr.io
identities:
  default:
    type: servicePrincipal
    credentialsRef: {name: azure, key: sp.json}
namespaceSelector: {}
injectServiceAccounts: false
replicaCount: 3
failurePolicy: Fail
tls: {source: secret, secretName: serving}
fence: {tolerateAccountMutators: false}
proxy: {httpsProxy: "http://proxy.example:3128", noProxy: .internal}
ports: {webhook: 10443, admin: 10080}
networkPolicy:
  enabled: true
  webhookFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {app: konnectivity-agent}}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 443}, {port: 3128}]
dashboard: {enabled: true, annotations: {grafana_folder: Platform}}
log: {format: json, level: debug}
podDisruptionBudget: {maxUnavailable: 34%}
priorityClassName: system-cluster-critical
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: DoNotSchedule
    labelSelector: {matchLabels: {app.kubernetes.io/name: pullkey}}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        preference:
          matchExpressions: [{key: kubernetes.azure.com/mode, operator: In, values: [system]}]
dnsConfig: {options: [{name: ndots, value: "1"}]}
extraEnv: [{name: TZ, value: UTC}]
podLabels: {team: platform}
podAnnotations: {owner: platform}
commonLabels: {cost-centre: "42"}
serviceAccount: {annotations: {owner: platform}}
