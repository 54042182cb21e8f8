# Chart values that give Argo CD a credential for the charts, and pods one for the images.
image:
  repository: registry.example/pullkey
registries:
  - server: contoso.azurecr.io
argocd:
  namespace: argocd
  # Every Argo CD project can use this credential, so list the repositories.
  registries:
    - server: contoso.azurecr.io
      repositories: [charts/shop]
identities:
  default:
    type: workloadIdentity
    tenantId: 11111111-1111-1111-1111-111111111111
    clientId: 22222222-2222-2222-2222-222222222222
