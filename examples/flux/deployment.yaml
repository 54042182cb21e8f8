# In the Git repository, under ./deploy. It names no pull secret: pullkey adds that to each pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  selector:
    matchLabels:
      app: api
  template:
    metadata:
      labels:
        app: api
    spec:
      containers:
        - name: api
          image: contoso.azurecr.io/shop/api:1.0.0 # {"$imagepolicy": "shop:api"}
