# The label is all that pullkey needs. The Secret acr-pull appears even if no pod ever runs here.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    pullkey/inject: enabled
