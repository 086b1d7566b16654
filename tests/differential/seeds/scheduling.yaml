apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: a}, annotations: {example.com/note: text}}
spec: {finalizers: [example.com/hold]}
status:
  conditions: [{type: Checked, status: "True", reason: Fine}]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
description: Goes first.
preemptionPolicy: Never
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandbox}
handler: runsc
overhead:
  podFixed: {cpu: 250m, memory: 120Mi, hugepages-2Mi: 2Mi, example.com/slot: "1"}
scheduling:
  nodeSelector: {example.com/sandbox: "true"}
  tolerations:
    - {key: sandbox, operator: Equal, value: "true", effect: NoSchedule}
    - {key: flaky, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: usual}
value: -5
globalDefault: true
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: plain}
handler: runc
