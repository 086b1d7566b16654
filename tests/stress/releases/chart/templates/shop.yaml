apiVersion: v1
kind: Secret
metadata: {name: key}
stringData: {key: {{ .Values.image | sha256sum | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: {{ .Values.image | quote }}
          envFrom: [{secretRef: {name: key}}]
{{- if .Values.banner }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: banner}
data: {text: Sale!}
{{- end }}
{{- if .Values.queue }}
---
apiVersion: v1
kind: Service
metadata: {name: queue}
spec:
  clusterIP: None
  ports: [{port: 5672}]
{{- end }}
