registries:
  - server: contoso.azurecr.io
    identity: teams
    namespaces:
      - bank
    repositories:
      - bank/*
  - server: contoso.azurecr.io
    repositories:
      - shop/*
  - server: fabrikam.azurecr.io
    identity: fabrikam
identities:
  default:
    type: workloadIdentity
    tenantId: f3ca5d05-835c-4684-9d1c-cd938d8c9812
    clientId: f6eb7454-2e5d-4c37-8145-0858c29f5c0b
  fabrikam:
    type: servicePrincipal
    certificateRef:
      name: acr-pullkey-9ae6b084
      key: certificate.pem
    credentialsRef:
      name: acr-pullkey-9ae6b084
      key: credentials.json
  teams:
    type: namespace
    tenantId: f3ca5d05-835c-4684-9d1c-cd938d8c9812
image:
  repository: contoso.azurecr.io/pullkey
  tag: 0.1.0-b9436eef75d804dc-amd64
imagePullSecrets:
  - name: acr-pullkey-image
nodeSelector:
  kubernetes.io/arch: amd64
