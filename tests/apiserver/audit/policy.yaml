# The policy under which events are compared with those of Kubernetes.
apiVersion: audit.k8s.io/v1
kind: Policy
omitManagedFields: true
rules:
  - level: None
    resources: [{resources: [configmaps], resourceNames: [unlogged]}]
  - level: Metadata
    resources: [{resources: [configmaps], resourceNames: [staged]}]
  - level: RequestResponse
    resources: [{resources: [configmaps], resourceNames: [managed]}]
    omitStages: [RequestReceived]
    omitManagedFields: false
  - level: Request
    verbs: [create, delete]
    resources: [{group: coordination.k8s.io}]
    namespaces: [audited]
    omitStages: [RequestReceived]
  - level: RequestResponse
    namespaces: [audited]
    resources:
      - resources: [configmaps]
      - {group: apps, resources: ["*/scale"]}
    omitStages: [RequestReceived]
  - level: Metadata
    namespaces: [audited]
    resources: [{resources: ["pods/*", namespaces]}, {group: apps}]
    omitStages: [RequestReceived]
  - level: Metadata
    namespaces: [""]
    verbs: [get]
    resources: [{resources: [nodes]}]
    omitStages: [RequestReceived]
  - level: RequestResponse
    nonResourceURLs: [/version, "/apis/batch*", "/nothing*"]
    omitStages: [RequestReceived]
  - level: Metadata
    users: ["system:anonymous"]
    omitStages: [RequestReceived]
  - level: Request
    userGroups: ["system:serviceaccounts:audited"]
    omitStages: [RequestReceived]
