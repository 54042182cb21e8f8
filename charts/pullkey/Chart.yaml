apiVersion: v2
name: pullkey
description: Label a namespace, and everything in it can pull from Azure Container Registry
type: application
version: 0.2.0
appVersion: 0.2.0
# ValidatingAdmissionPolicy and webhook match conditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [azure, acr, image-pull-secret, admission-webhook, flux, argocd]
annotations:
  artifacthub.io/category: security
  artifacthub.io/license: Apache-2.0
