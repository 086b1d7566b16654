apiVersion: v1
kind: Namespace
metadata:
  name: depot
  generateName: depot-
  finalizers: [example.com/hold]
  ownerReferences:
    - {apiVersion: v1, kind: Node, name: owner, uid: 0b6f4d1e-0000-4000-8000-000000000001, controller: true, blockOwnerDeletion: true}
spec: {finalizers: [kubernetes, example.com/hold]}
status:
  phase: Active
  conditions: [{type: Checked, status: "False", reason: Slow, message: Not yet., lastTransitionTime: "2020-01-02T03:04:05Z"}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, labels: {app: web}, finalizers: [example.com/hold]}
data: {mode: fast, app.yaml: "a: 1"}
binaryData: {logo.png: AAEC}
immutable: false
---
apiVersion: v1
kind: ConfigMap
metadata: {name: frozen}
data: {mode: fast}
binaryData: {logo.png: AAEC}
immutable: true
---
apiVersion: v1
kind: Secret
metadata: {name: opaque, finalizers: [example.com/hold]}
data: {token: AAEC}
stringData: {note: text}
immutable: true
---
apiVersion: v1
kind: Secret
metadata: {name: registry}
type: kubernetes.io/dockerconfigjson
stringData: {.dockerconfigjson: '{"auths": {}}'}
---
apiVersion: v1
kind: Secret
metadata: {name: old-registry}
type: kubernetes.io/dockercfg
data: {.dockercfg: e30=}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
type: kubernetes.io/basic-auth
stringData: {username: ann}
---
apiVersion: v1
kind: Secret
metadata: {name: ssh}
type: kubernetes.io/ssh-auth
stringData: {ssh-privatekey: text}
---
apiVersion: v1
kind: Secret
metadata: {name: tls}
type: kubernetes.io/tls
stringData: {tls.crt: text, tls.key: text}
---
apiVersion: v1
kind: Secret
metadata: {name: token, annotations: {kubernetes.io/service-account.name: default}}
type: kubernetes.io/service-account-token
---
apiVersion: v1
kind: Event
metadata: {name: classic, finalizers: [example.com/hold]}
involvedObject: {apiVersion: v1, kind: Pod, namespace: differential, name: web, uid: one, resourceVersion: "1", fieldPath: spec}
reason: Pulled
message: " Done. "
source: {component: kubelet, host: node-1}
firstTimestamp: "2020-01-02T03:04:05Z"
lastTimestamp: "2020-01-02T03:05:05Z"
count: 2
type: Normal
---
apiVersion: v1
kind: Event
metadata: {name: timed}
involvedObject: {kind: Pod, namespace: differential, name: web}
related: {kind: Node, name: node-1}
reason: Scheduled
message: Done.
type: Normal
eventTime: "2020-01-02T03:04:05.000006Z"
series: {count: 2, lastObservedTime: "2020-01-02T03:05:05.000006Z"}
action: Binding
reportingComponent: example.com/scheduler
reportingInstance: scheduler-1
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: modern, finalizers: [example.com/hold]}
regarding: {apiVersion: v1, kind: Pod, namespace: differential, name: web, fieldPath: spec}
related: {kind: Node, name: node-1}
reason: Scheduled
note: Done.
type: Warning
eventTime: "2020-01-02T03:04:05.000006Z"
series: {count: 2, lastObservedTime: "2020-01-02T03:05:05.000006Z"}
action: Binding
reportingController: example.com/scheduler
reportingInstance: scheduler-1
deprecatedSource: {}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: leader, finalizers: [example.com/hold]}
spec:
  holderIdentity: one
  leaseDurationSeconds: 15
  acquireTime: "2020-01-02T03:04:05.000006Z"
  renewTime: "2020-01-02T03:05:05.000006Z"
  leaseTransitions: 1
  strategy: OldestEmulationVersion
  preferredHolder: two
---
apiVersion: v1
kind: Node
metadata:
  name: seeded-node
  finalizers: [example.com/hold]
  labels: {node-role.kubernetes.io/worker: "", kubernetes.io/role: edge}
  annotations:
    scheduler.alpha.kubernetes.io/taints: '[{"key": "a", "effect": "NoSchedule"}]'
spec:
  podCIDR: 10.244.1.0/24
  podCIDRs: [10.244.1.0/24, "fd00:1::/64"]
  providerID: example://one
  unschedulable: true
  taints:
    - {key: example.com/busy, value: "yes", effect: NoSchedule}
    - {key: example.com/busy, effect: NoExecute, timeAdded: "2020-01-02T03:04:05Z"}
  configSource: {configMap: {namespace: a, name: b, uid: c, resourceVersion: "1", kubeletConfigKey: kubelet}}
status:
  capacity: {cpu: "4", memory: 8Gi, pods: "110", hugepages-2Mi: 4Mi, example.com/slot: "2"}
  allocatable: {cpu: 3500m, pods: "110"}
  phase: Running
  conditions:
    - {type: Ready, status: "True", reason: Fine, message: Fine., lastHeartbeatTime: "2020-01-02T03:04:05Z", lastTransitionTime: "2020-01-02T03:04:05Z"}
  addresses: [{type: InternalIP, address: 192.0.2.1}, {type: ExternalIP, address: 198.51.100.1}]
  daemonEndpoints: {kubeletEndpoint: {Port: 10250}}
  nodeInfo:
    machineID: a
    systemUUID: b
    bootID: c
    kernelVersion: "6.1"
    osImage: Linux
    containerRuntimeVersion: runtime://1
    kubeletVersion: v1.34.0
    kubeProxyVersion: v1.34.0
    operatingSystem: linux
    architecture: amd64
    swap: {capacity: 1024}
  images: [{names: ["app:1"], sizeBytes: 1000}]
  volumesInUse: [disk]
  volumesAttached: [{name: disk, devicePath: /dev/sdb}]
  config: {error: none, active: {configMap: {namespace: a, name: b, kubeletConfigKey: kubelet}}}
  runtimeHandlers: [{name: runc, features: {recursiveReadOnlyMounts: true, userNamespaces: true}}]
  features: {supplementalGroupsPolicy: true}
---
apiVersion: v1
kind: Node
metadata: {name: bare-node}
spec: {externalID: one}
status: {capacity: {cpu: "1"}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: at-least, finalizers: [example.com/hold]}
spec:
  minAvailable: 50%
  selector: {matchLabels: {app: web}, matchExpressions: [{key: tier, operator: In, values: [a]}]}
  unhealthyPodEvictionPolicy: AlwaysAllow
status:
  observedGeneration: 1
  disruptedPods: {web: "2020-01-02T03:04:05Z"}
  disruptionsAllowed: 1
  currentHealthy: 2
  desiredHealthy: 1
  expectedPods: 2
  conditions:
    - {type: DisruptionAllowed, status: "True", reason: SufficientPods, message: Fine., observedGeneration: 1, lastTransitionTime: "2020-01-02T03:04:05Z"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: at-most}
spec: {maxUnavailable: 1, selector: {}}
---
apiVersion: v1
kind: Node
metadata:
  name: shunned-node
  labels: {beta.kubernetes.io/os: linux}
  annotations:
    scheduler.alpha.kubernetes.io/preferAvoidPods: >-
      {"preferAvoidPods": [{"podSignature": {"podController": {"kind": "ReplicaSet", "name": "a", "controller": true}}}]}
spec: {podCIDRs: ["fd00:2::/64"]}
