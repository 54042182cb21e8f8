# The options that need cert-manager and the Prometheus Operator.
image: {repository: registry.example/pullkey}
registries:
  - server: contoso.azurecr.io
identities:
  default:
    type: workloadIdentity
    tenantId: 11111111-1111-1111-1111-111111111111
    clientId: 22222222-2222-2222-2222-222222222222
tls: {source: certManager, validity: 90d}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}, docsUrl: "https://docs.example/pullkey/"}
