apiVersion: v1
kind: LimitRange
metadata: {name: bounds, finalizers: [example.com/hold]}
spec:
  limits:
    - type: Container
      max: {cpu: "4", memory: 4Gi, hugepages-2Mi: 4Mi}
      min: {cpu: 10m}
      default: {cpu: "1", example.com/slot: "1"}
      defaultRequest: {cpu: 500m, example.com/slot: "1"}
      maxLimitRequestRatio: {cpu: "4"}
    - {type: Pod, max: {cpu: "8"}, min: {cpu: 10m}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: claims}
spec:
  limits:
    - {type: PersistentVolumeClaim, max: {storage: 1Ei}, min: {storage: "1"}}
    - {type: example.com/widget, max: {pods: "2"}, default: {pods: "1"}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: totals, finalizers: [example.com/hold]}
spec:
  hard:
    pods: "1000"
    requests.storage: 1Ei
    count/widgets.example.com: "3"
    requests.example.com/slot: "2"
    requests.hugepages-2Mi: 1Gi
status:
  hard: {pods: "1000", limits.cpu: "2"}
  used: {pods: "1", limits.cpu: 500m}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: scoped}
spec:
  hard: {pods: "10", requests.cpu: "4", limits.memory: 1Gi}
  scopes: [NotBestEffort, Terminating]
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [rare]}
      - {scopeName: CrossNamespacePodAffinity, operator: Exists}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: by-attributes}
spec:
  hard: {persistentvolumeclaims: "10", requests.storage: 1Gi}
  scopeSelector:
    matchExpressions: [{scopeName: VolumeAttributesClass, operator: In, values: [rare]}]
