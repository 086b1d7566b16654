# Kubernetes answers a SelfSubjectRulesReview in random order, so that kind is left to the parity scenarios.
apiVersion: v1
kind: ServiceAccount
metadata: {name: robot}
secrets: [{name: mounted}]
imagePullSecrets: [{name: registry}]
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "team:reader"}
rules:
  - {apiGroups: ["", apps], resources: [pods, deployments/scale], verbs: [get, list], resourceNames: [web]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "team:prober"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {nonResourceURLs: [/healthz/*], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "team:gathered"}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {example.com/part: "true"}
      matchExpressions: [{key: tier, operator: In, values: [a]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "team:readers"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "team:reader"}
subjects:
  - {kind: User, name: someone}
  - {kind: Group, name: some-team, apiGroup: rbac.authorization.k8s.io}
  - {kind: ServiceAccount, name: robot}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "team:probers"}
roleRef: {kind: ClusterRole, name: "team:prober"}
subjects:
  - {kind: ServiceAccount, name: robot, namespace: shop}
  - {kind: User, name: someone}
---
apiVersion: authentication.k8s.io/v1
kind: TokenReview
spec: {token: nonsense, audiences: [vault]}
---
apiVersion: authentication.k8s.io/v1
kind: SelfSubjectReview
---
apiVersion: authorization.k8s.io/v1
kind: SubjectAccessReview
spec:
  user: nobody
  uid: "7"
  groups: [visitors]
  extra: {scope: [read]}
  resourceAttributes:
    {namespace: shop, verb: list, group: apps, version: v1, resource: deployments, subresource: scale, name: web,
     fieldSelector: {requirements: [{key: metadata.name, operator: In, values: [web]}]},
     labelSelector: {requirements: [{key: tier, operator: NotIn, values: [a]}]}}
---
apiVersion: authorization.k8s.io/v1
kind: LocalSubjectAccessReview
spec:
  user: nobody
  resourceAttributes: {namespace: differential, verb: get, resource: pods, labelSelector: {rawSelector: a=b}}
---
apiVersion: authorization.k8s.io/v1
kind: SelfSubjectAccessReview
spec:
  nonResourceAttributes: {verb: get, path: /healthz}
