apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: shop
  namespace: argocd
spec:
  project: default
  source:
    # No credential is named: Argo CD finds pullkey's by this URL's prefix.
    repoURL: contoso.azurecr.io/charts
    chart: shop
    targetRevision: 1.*
  destination:
    server: https://kubernetes.default.svc
    namespace: shop
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
    managedNamespaceMetadata:
      labels:
        pullkey/inject: enabled
