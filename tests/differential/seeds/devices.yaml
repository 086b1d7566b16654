apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
    - cel: {expression: 'device.capacity["gpu.example.com"].memory.compareTo(quantity("4Gi")) >= 0'}
    - cel: {expression: 'device.attributes["gpu.example.com"].firmware.isGreaterThan(semver("1.2.0"))'}
  config: [{opaque: {driver: gpu.example.com, parameters: {sharing: timed}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpus}
spec:
  devices:
    requests:
      - name: main
        exactly:
          deviceClassName: gpu.example.com
          allocationMode: ExactCount
          count: 2
          selectors: [{cel: {expression: 'device.attributes["gpu.example.com"].fast'}}]
          tolerations: [{key: example.com/worn, operator: Equal, value: little, effect: NoExecute, tolerationSeconds: 5}]
      - name: spare
        firstAvailable:
          - {name: large, deviceClassName: gpu.example.com, allocationMode: All, tolerations: [{operator: Exists}]}
          - {name: small, deviceClassName: gpu.example.com}
    constraints: [{requests: [main, spare/large], matchAttribute: gpu.example.com/numa}]
    config: [{requests: [main], opaque: {driver: gpu.example.com, parameters: {sharing: timed}}}]
status:
  allocation:
    devices:
      results: [{request: main, driver: gpu.example.com, pool: rack/one, device: gpu-0}]
      config: [{source: FromClaim, requests: [main], opaque: {driver: gpu.example.com, parameters: {a: b}}}]
    nodeSelector:
      nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [one]}]}]
  reservedFor: [{resource: pods, name: web, uid: a1}]
  devices:
    - driver: gpu.example.com
      pool: rack/one
      device: gpu-0
      data: {heat: low}
      conditions: [{type: Ready, status: "True", reason: Up, message: "", lastTransitionTime: "2001-02-03T04:05:06Z"}]
      networkData: {interfaceName: eth1, ips: [192.0.2.5/24], hardwareAddress: "02:00:00:00:00:01"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu}
spec:
  metadata: {labels: {app: web}, annotations: {example.com/note: text}}
  spec:
    devices:
      requests: [{name: main, exactly: {deviceClassName: gpu.example.com, adminAccess: false}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: local}
spec:
  driver: gpu.example.com
  nodeName: one
  pool: {name: rack/one, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes:
        fast: {bool: true}
        numa: {int: 0}
        example.com/model: {string: large}
        firmware: {version: 1.2.3-rc.1}
      capacity: {memory: {value: 16Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: shared}
spec:
  driver: net.example.com
  pool: {name: fabric, generation: 0, resourceSliceCount: 2}
  nodeSelector:
    nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [one]}]}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: everywhere}
spec:
  driver: net.example.com
  pool: {name: fabric, generation: 0, resourceSliceCount: 1}
  allNodes: true
  devices: [{name: link, taints: [{key: worn, effect: NoSchedule}]}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: either}
spec:
  devices:
    requests:
      - name: any
        firstAvailable:
          - {name: pair, deviceClassName: gpu.example.com, count: 2, selectors: [{cel: {expression: "true"}}]}
status:
  allocation:
    devices:
      results:
        - {request: any/pair, driver: gpu.example.com, pool: one, device: a, adminAccess: false, tolerations: [{key: worn}]}
  reservedFor: [{apiGroup: example.com, resource: jobs, name: web, uid: a1}]
