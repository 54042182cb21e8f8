# A private CA for pullkey's serving certificate. Install the chart with:
#
#   tls: {source: certManager, issuerRef: {kind: Issuer, name: pullkey-ca}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: pullkey-bootstrap
  namespace: pullkey-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: pullkey-ca
  namespace: pullkey-system
spec:
  isCA: true
  commonName: pullkey-ca
  secretName: pullkey-ca
  duration: 43800h
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {kind: Issuer, name: pullkey-bootstrap}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: pullkey-ca
  namespace: pullkey-system
spec:
  ca: {secretName: pullkey-ca}
