# The whole loop: list the tags, pick the newest, and commit it to Git.
apiVersion: image.toolkit.fluxcd.io/v1
kind: ImageRepository
metadata:
  name: api
spec:
  image: contoso.azurecr.io/shop/api
  interval: 5m
  # Leave `provider` unset: with `azure`, Flux ignores this Secret.
  secretRef:
    name: acr-pull
---
apiVersion: image.toolkit.fluxcd.io/v1
kind: ImagePolicy
metadata:
  name: api
spec:
  imageRepositoryRef:
    name: api
  policy:
    semver:
      range: ">=1.0.0"
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: shop
spec:
  url: ssh://git@git.example/contoso/shop.git
  ref:
    branch: main
  interval: 5m
  # A deploy key that may push: flux create secret git shop-git --namespace shop --url ...
  secretRef:
    name: shop-git
---
apiVersion: image.toolkit.fluxcd.io/v1
kind: ImageUpdateAutomation
metadata:
  name: shop
spec:
  sourceRef:
    kind: GitRepository
    name: shop
  interval: 5m
  update:
    path: ./deploy
  git:
    commit:
      author:
        name: flux
        email: flux@contoso.example
      messageTemplate: Update images
    push:
      branch: main
