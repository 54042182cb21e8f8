image: {repository: registry.example/pullkey}
registries:
  - server: contoso.azurecr.io
identities:
  default:
    type: workloadIdentity
    tenantId: 11111111-1111-1111-1111-111111111111
    clientId: 22222222-2222-2222-2222-222222222222
