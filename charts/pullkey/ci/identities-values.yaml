# Every identity type and every configuration key.
image: {repository: registry.example/pullkey}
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
  teams:
    type: namespace
    tenantId: 11111111-1111-1111-1111-111111111111
cloud: {registrySuffix: azurecr.example, authorityHost: "https://login.example"}
renewEvery: 10m
secretName: regcred
namespaceSelector:
  matchLabels: {registry: acr}
  matchExpressions:
    - {key: stage, operator: NotIn, values: [sandbox]}
    - {key: quarantined, operator: DoesNotExist}
adoptExisting: true
repairPods: true
secretMetadata:
  labels: {velero.io/exclude-from-backup: "true"}
  annotations: {owner: platform}
argocd:
  registries:
    - {server: "oci://Contoso.azurecr.io:443/", repositories: [charts/shop]}
