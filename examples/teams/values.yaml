image: {repository: registry.example/pullkey, tag: 0.2.0}
registries:
  - server: contoso.azurecr.io
    namespaces: ["sandbox-*"]
    deny: true
  - server: contoso.azurecr.io
    repositories: ["{labels.team}/*", "base/*"]
  - server: contoso.azurecr.io
    namespaces: [shop-prod]
    addRepositories: [payments/client]
identities:
  default:
    type: workloadIdentity
    tenantId: 11111111-1111-1111-1111-111111111111
    clientId: 22222222-2222-2222-2222-222222222222
