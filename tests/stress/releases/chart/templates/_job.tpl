{{- define "job" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  annotations:
    helm.sh/hook: {{ .events }}
    helm.sh/hook-weight: {{ .weight | default 0 | quote }}
    helm.sh/hook-delete-policy: {{ .policy | default "before-hook-creation" }}
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations: {kubeling.dev/behaviour: "exit-code={{ .code | default 0 }}"}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .account | default "default" }}
      containers:
        - {name: main, image: {{ .image | quote }}}
{{- end }}
