# Image Updater reads the pull Secret, so opt its namespace in:
#
#   kubectl label namespace argocd pullkey/inject=enabled
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-image-updater-config
  namespace: argocd
data:
  registries.conf: |
    registries:
      - name: contoso
        prefix: contoso.azurecr.io
        api_url: https://contoso.azurecr.io
        credentials: pullsecret:argocd/acr-pull
        # Without this, the first token is kept until a restart. A token for listed repositories
        # may have only 40 minutes left when it is read.
        credsexpire: 10m
