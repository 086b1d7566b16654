apiVersion: v1
kind: ServiceAccount
metadata:
  name: migrator
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-5"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- $image := .Values.image }}
{{- include "job" (dict "name" "migrate" "events" "pre-install,pre-upgrade" "weight" 1 "account" "migrator" "image" $image) }}
{{- include "job" (dict "name" "smoke" "events" "post-upgrade" "policy" "hook-succeeded" "code" .Values.smoke "image" $image) }}
{{- include "job" (dict "name" "revert" "events" "pre-rollback" "image" $image) }}
{{- include "job" (dict "name" "export" "events" "pre-delete" "image" $image) }}
{{- include "job" (dict "name" "test" "events" "test" "image" $image) }}
