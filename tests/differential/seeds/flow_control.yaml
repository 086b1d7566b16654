apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: robots}
spec:
  priorityLevelConfiguration: {name: workload-low}
  matchingPrecedence: 700
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: shop, name: robot}}
        - {kind: User, user: {name: ann}}
        - {kind: Group, group: {name: staff}}
      resourceRules:
        - {verbs: [get, list], apiGroups: [apps], resources: [deployments], namespaces: [shop]}
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: [get], nonResourceURLs: [/healthz, /logs/*]}
        - {verbs: ["*"], nonResourceURLs: ["*"]}
status:
  conditions: [{type: Checked, status: "True", reason: Fine}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: queued}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 20
    borrowingLimitPercent: 50
    limitResponse: {type: Queue, queuing: {queues: 32, handSize: 4, queueLengthLimit: 20}}
status:
  conditions: [{type: Checked, status: "True", reason: Fine}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: rejected}
spec: {type: Limited, limited: {limitResponse: {type: Reject}}}
status:
  conditions: [{type: Checked, status: "False", message: Not yet., lastTransitionTime: "2001-02-03T04:05:06Z"}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: nobody}
spec: {priorityLevelConfiguration: {name: catch-all}}
status:
  conditions: [{type: Checked, status: "False", message: Not yet., lastTransitionTime: "2001-02-03T04:05:06Z"}]
