# Manifests, through the account's list of pull secrets. `secretRef` works too, and is the only way
# with injectServiceAccounts: false.
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: manifests
spec:
  url: oci://contoso.azurecr.io/manifests/shop
  ref:
    semver: ">=1.0.0"
  interval: 5m
  serviceAccountName: default
---
# Charts. A HelmRepository has no serviceAccountName.
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata:
  name: charts
spec:
  type: oci
  url: oci://contoso.azurecr.io/charts
  secretRef:
    name: acr-pull
