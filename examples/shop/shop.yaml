# A small shop: a storefront, and the catalogue behind it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  currency: EUR
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: storefront
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
spec:
  replicas: 2
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      serviceAccountName: storefront
      containers:
      - name: server
        image: shop.example/storefront:1.0
        ports:
        - {name: http, containerPort: 8080}
        envFrom:
        - configMapRef: {name: settings}
        readinessProbe:
          httpGet: {path: /ready, port: http}
        resources:
          requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: storefront
spec:
  type: LoadBalancer
  selector: {app: storefront}
  ports:
  - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalogue
spec:
  selector:
    matchLabels: {app: catalogue}
  template:
    metadata:
      labels: {app: catalogue}
    spec:
      containers:
      - name: server
        image: shop.example/catalogue:1.0
        ports:
        - containerPort: 9000
---
apiVersion: v1
kind: Service
metadata:
  name: catalogue
spec:
  selector: {app: catalogue}
  ports:
  - port: 9000
