# Chart values that reuse the service principal that CI pushes with. Store what
# `az ad sp create-for-rbac` printed:
#
#   kubectl --namespace pullkey-system create secret generic ci-principal --from-file=sp.json
#
# The principal's secret stays in pullkey's namespace. Because the repositories are listed,
# namespaces get a token that can only pull and list them.
image:
  repository: registry.example/pullkey
registries:
  - server: contoso.azurecr.io
    identity: ci
    namespaces: [shop]
    repositories: [shop/api, manifests/shop, charts/shop]
identities:
  ci:
    type: servicePrincipal
    credentialsRef: {name: ci-principal, key: sp.json}
