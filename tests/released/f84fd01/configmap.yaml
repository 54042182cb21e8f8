---
# Source: pullkey/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "puller"
  namespace: "pullkey-system"
  labels:
    app.kubernetes.io/instance: pullkey
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: pullkey
    app.kubernetes.io/version: 0.1.0
    cost-centre: "42"
    helm.sh/chart: pullkey-0.1.0
data:
  config.yaml: |
    adoptExisting: true
    argocd:
      namespace: gitops
      registries:
      - repositories:
        - charts/shop
        server: oci://Contoso.azurecr.io:443/
      - allowPush: true
        identity: legacy
        server: legacy.azurecr.io
    cloud:
      authorityHost: https://login.example
      registryAudience: https://azurecr.example
      registrySuffix: azurecr.example
    identities:
      by-object:
        objectId: 66666666-6666-6666-6666-666666666666
        type: managedIdentity
      by-resource:
        resourceId: /subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i
        type: managedIdentity
      default:
        clientId: 22222222-2222-2222-2222-222222222222
        tenantId: 11111111-1111-1111-1111-111111111111
        tokenFile: /etc/pullkey/identities/default/token
        type: workloadIdentity
      legacy:
        clientId: 33333333-3333-3333-3333-333333333333
        clientSecretFile: /etc/pullkey/identities/legacy/clientSecret
        tenantId: 11111111-1111-1111-1111-111111111111
        type: servicePrincipal
      node:
        clientId: 55555555-5555-5555-5555-555555555555
        endpoint: http://127.0.0.1:2579
        type: managedIdentity
      partner:
        credentialsFile: /etc/pullkey/identities/partner/credentials
        type: servicePrincipal
      signed:
        certificateFile: /etc/pullkey/identities/signed/certificate
        clientId: 44444444-4444-4444-4444-444444444444
        tenantId: 11111111-1111-1111-1111-111111111111
        type: servicePrincipal
      teams:
        audience: api://teams
        authorityHost: https://login.microsoftonline.com
        tenantId: 11111111-1111-1111-1111-111111111111
        type: namespace
    injectServiceAccounts: false
    namespaceSelector:
      matchExpressions:
      - key: stage
        operator: NotIn
        values:
        - sandbox
      - key: quarantined
        operator: DoesNotExist
      matchLabels:
        registry: acr
    registries:
    - identity: partner
      namespaces:
      - shop-*
      repositories:
      - shop/api
      - shop/web
      server: https://Contoso.azurecr.io/
    - identity: teams
      namespaceSelector:
        matchLabels:
          identity: own
      server: contoso.azurecr.io
    - server: contoso.azurecr.io
    - allowPush: true
      identity: legacy
      server: legacy.azurecr.io
    - identity: signed
      server: signed.azurecr.us
    - identity: node
      server: edge.azurecr.example
    renewEvery: 10m
    secretMetadata:
      annotations:
        owner: platform
      labels:
        velero.io/exclude-from-backup: "true"
    secretName: regcred
  extra-ca.pem: |
    -----BEGIN CERTIFICATE-----
    MIIByzCCAVCgAwIBAgIULTqEKu9itDykNXd6yGXECJZIbYcwCgYIKoZIzj0EAwMw
    IzEhMB8GA1UEAwwYcHVsbGtleSBDQSAxNzk4MjE4MjIyNjg1MB4XDTI2MTIyNTE2
    MDM0MloXDTI3MTIyNTE3MDM0MlowIzEhMB8GA1UEAwwYcHVsbGtleSBDQSAxNzk4
    MjE4MjIyNjg1MHYwEAYHKoZIzj0CAQYFK4EEACIDYgAEb32iFOGxZUlZJRY97G6s
    v5SX695tFR72aaYp55MRXSmbYWb8R/5DtRyGg0Zfa3oYZgP87398JLSfbeihvgpO
    S3mFkGwH0DqEP2GA9pq8hX/tdbckc3XehuRbKwJgf790o0UwQzAOBgNVHQ8BAf8E
    BAMCAgQwHQYDVR0OBBYEFFmyIerQD+Xljy5M+Yin37I6QNMWMBIGA1UdEwEB/wQI
    MAYBAf8CAQAwCgYIKoZIzj0EAwMDaQAwZgIxAP5M6qrkY43WodJHCerufT7x7vkw
    5c0kuDqMnDYofELBd8djfGiup9q0P+TNKy4WEwIxALb36kp8QYWSi4r+YPupOQ59
    huTMDKhFzK8ZF/LUoo93RKe8W5LzQm7YSAxep+AcOQ==
    -----END CERTIFICATE-----
