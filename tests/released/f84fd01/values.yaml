# Every value of the chart.
registries:
  - server: https://Contoso.azurecr.io/
    identity: partner
    namespaces: ["shop-*"]
    repositories: [shop/api, shop/web]
  - server: contoso.azurecr.io
    identity: teams
    namespaceSelector:
      matchLabels: {identity: own}
  - server: contoso.azurecr.io
  - {server: legacy.azurecr.io, identity: legacy, allowPush: true}
  - {server: signed.azurecr.us, identity: signed}
  - {server: edge.azurecr.example, identity: node}
identities:
  default:
    type: workloadIdentity
    tenantId: 11111111-1111-1111-1111-111111111111
    clientId: 22222222-2222-2222-2222-222222222222
  partner:
    type: servicePrincipal
    credentialsRef: {name: partner, key: sp.json}
  legacy:
    type: servicePrincipal
    tenantId: 11111111-1111-1111-1111-111111111111
    clientId: 33333333-3333-3333-3333-333333333333
    clientSecretRef: {name: legacy, key: password}
  signed:
    type: servicePrincipal
    tenantId: 11111111-1111-1111-1111-111111111111
    clientId: 44444444-4444-4444-4444-444444444444
    certificateRef: {name: signed, key: identity.pem}
  node:
    type: managedIdentity
    clientId: 55555555-5555-5555-5555-555555555555
    endpoint: http://127.0.0.1:2579
  by-object: {type: managedIdentity, objectId: 66666666-6666-6666-6666-666666666666}
  by-resource: {type: managedIdentity, resourceId: /subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i}
  teams:
    type: namespace
    audience: api://teams
    authorityHost: https://login.microsoftonline.com
    tenantId: 11111111-1111-1111-1111-111111111111
cloud: {registrySuffix: azurecr.example, authorityHost: "https://login.example", registryAudience: "https://azurecr.example"}
renewEvery: 10m
secretName: regcred
namespaceSelector:
  matchLabels: {registry: acr}
  matchExpressions:
    - {key: stage, operator: NotIn, values: [sandbox]}
    - {key: quarantined, operator: DoesNotExist}
adoptExisting: true
secretMetadata:
  labels: {velero.io/exclude-from-backup: "true"}
  annotations: {owner: platform}
argocd:
  namespace: gitops
  registries:
    - {server: "oci://Contoso.azurecr.io:443/", repositories: [charts/shop]}
    - {server: legacy.azurecr.io, identity: legacy, allowPush: true}
injectServiceAccounts: false
image:
  repository: registry.example/pullkey
  tag: 0.1.0
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullPolicy: Always
imagePullSecrets: [{name: mirror}]
replicaCount: 3
failurePolicy: Fail
tls: {source: certManager, validity: 90d, secretName: "", issuerRef: {name: ca, kind: ClusterIssuer, group: cert-manager.io}}
fence: {enabled: true, tolerateAccountMutators: false}
proxy: {httpsProxy: "http://proxy.example:3128", noProxy: .internal, apiServer: true}
hostNetwork: false
ports: {webhook: 10443, admin: 10080}
networkPolicy:
  enabled: true
  webhookFrom: [{ipBlock: {cidr: 192.0.2.0/24}}]
  adminFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 53, protocol: UDP}, {port: 443}, {port: 3128}]}]
serviceMonitor: {enabled: true, interval: 1m, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}, selector: 'job="pullkey"', docsUrl: "https://docs.example/pullkey/"}
dashboard: {enabled: true, labels: {grafana_dashboard: "1"}, annotations: {grafana_folder: Platform}}
log: {format: json, level: debug}
resources: {requests: {cpu: 20m, memory: 64Mi}, limits: {memory: 256Mi}}
podDisruptionBudget: {enabled: true, maxUnavailable: 34%}
priorityClassName: system-cluster-critical
topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]
nodeSelector: {pool: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity: {podAntiAffinity: {}}
dnsConfig: {options: [{name: ndots, value: "1"}]}
extraEnv: [{name: TZ, value: UTC}, {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
podLabels: {team: platform}
podAnnotations: {owner: platform}
commonLabels: {cost-centre: "42"}
serviceAccount: {annotations: {owner: platform}}
podSecurityContext: {runAsUser: 1000}
securityContext: {privileged: false}
fullnameOverride: puller
enabled: true
global: {}
extraCaBundle: |
  -----BEGIN CERTIFICATE-----
  MIIByzCCAVCgAwIBAgIULTqEKu9itDykNXd6yGXECJZIbYcwCgYIKoZIzj0EAwMw
  IzEhMB8GA1UEAwwYcHVsbGtleSBDQSAxNzk4MjE4MjIyNjg1MB4XDTI2MTIyNTE2
  MDM0MloXDTI3MTIyNTE3MDM0MlowIzEhMB8GA1UEAwwYcHVsbGtleSBDQSAxNzk4
  MjE4MjIyNjg1MHYwEAYHKoZIzj0CAQYFK4EEACIDYgAEb32iFOGxZUlZJRY97G6s
  v5SX695tFR72aaYp55MRXSmbYWb8R/5DtRyGg0Zfa3oYZgP87398JLSfbeihvgpO
  S3mFkGwH0DqEP2GA9pq8hX/tdbckc3XehuRbKwJgf790o0UwQzAOBgNVHQ8BAf8E
  BAMCAgQwHQYDVR0OBBYEFFmyIerQD+Xljy5M+Yin37I6QNMWMBIGA1UdEwEB/wQI
  MAYBAf8CAQAwCgYIKoZIzj0EAwMDaQAwZgIxAP5M6qrkY43WodJHCerufT7x7vkw
  5c0kuDqMnDYofELBd8djfGiup9q0P+TNKy4WEwIxALb36kp8QYWSi4r+YPupOQ59
  huTMDKhFzK8ZF/LUoo93RKe8W5LzQm7YSAxep+AcOQ==
  -----END CERTIFICATE-----
