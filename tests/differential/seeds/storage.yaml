apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, finalizers: [example.com/hold]}
spec:
  accessModes: [ReadWriteOnce, ReadOnlyMany]
  selector: {matchLabels: {disk: fast}, matchExpressions: [{key: zone, operator: Exists}]}
  resources: {requests: {storage: 1Gi}, limits: {storage: 2Gi}}
  volumeName: disk
  storageClassName: fast
  volumeMode: Block
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: last}
  dataSourceRef: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: last}
  volumeAttributesClassName: gold
status:
  phase: Bound
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  conditions:
    - {type: Resizing, status: "True", reason: Asked, message: Growing., lastProbeTime: "2020-01-02T03:04:05Z", lastTransitionTime: "2020-01-02T03:04:05Z"}
  allocatedResources: {storage: 2Gi}
  allocatedResourceStatuses: {storage: NodeResizePending}
  currentVolumeAttributesClassName: silver
  modifyVolumeStatus: {targetVolumeAttributesClassName: gold, status: InProgress}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: clone, annotations: {volume.beta.kubernetes.io/storage-class: fast}}
spec:
  accessModes: [ReadWriteOncePod]
  resources: {requests: {storage: 1Gi}}
  dataSource: {kind: PersistentVolumeClaim, name: data}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: populated}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
  dataSourceRef: {apiGroup: example.com, kind: Archive, name: last}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: csi, finalizers: [example.com/hold]}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: shop, name: data}
  persistentVolumeReclaimPolicy: Delete
  storageClassName: fast
  mountOptions: [ro]
  volumeMode: Block
  volumeAttributesClassName: gold
  csi:
    driver: disk.example.com
    volumeHandle: one
    readOnly: true
    fsType: ext4
    volumeAttributes: {speed: fast}
    controllerPublishSecretRef: {namespace: system, name: keys}
    nodeStageSecretRef: {namespace: system, name: keys}
    nodePublishSecretRef: {namespace: system, name: keys}
    controllerExpandSecretRef: {namespace: system, name: keys}
    nodeExpandSecretRef: {namespace: system, name: keys}
status: {phase: Failed, message: Broken., reason: Broken, lastPhaseTransitionTime: "2020-01-02T03:04:05Z"}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: local}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /mnt/disk, fsType: ext4}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: beta.kubernetes.io/arch, operator: In, values: [amd64]}]
          matchFields: [{key: metadata.name, operator: In, values: [node-1]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: hostpath}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Recycle
  hostPath: {path: /data, type: Directory}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: nfs, annotations: {volume.beta.kubernetes.io/mount-options: ro, volume.beta.kubernetes.io/storage-class: fast}}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  nfs: {server: nfs.example.com, path: /data, readOnly: true}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: gcepersistentdisk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  gcePersistentDisk: {pdName: disk, fsType: ext4, partition: 1, readOnly: true}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: awselasticblockstore}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  awsElasticBlockStore: {volumeID: disk, fsType: ext4, partition: 1, readOnly: true}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: glusterfs}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  glusterfs: {endpoints: gluster, path: data, readOnly: true, endpointsNamespace: system}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: rbd}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  rbd: {monitors: [one], image: disk, fsType: ext4, pool: main, user: ann, keyring: /keys, readOnly: true, secretRef: {namespace: system, name: keys}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: iscsi}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  iscsi: {targetPortal: "192.0.2.1:3260", iqn: "iqn.2001-04.com.example:disk", lun: 1, iscsiInterface: main, readOnly: true, fsType: ext4, portals: [other], chapAuthDiscovery: true, chapAuthSession: true, initiatorName: "iqn.2001-04.com.example:me", secretRef: {namespace: system, name: keys}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: cinder}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  cinder: {volumeID: disk, fsType: ext4, readOnly: true, secretRef: {namespace: system, name: keys}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: cephfs}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  cephfs: {monitors: [one], path: /data, user: ann, secretFile: /keys, readOnly: true, secretRef: {namespace: system, name: keys}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fc}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  fc: {targetWWNs: [one], lun: 1, fsType: ext4, readOnly: true}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: flocker}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  flocker: {datasetName: data}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: flexvolume}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  flexVolume: {driver: example/disk, readOnly: true, fsType: ext4, options: {speed: fast}, secretRef: {namespace: system, name: keys}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: azurefile}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  azureFile: {secretName: keys, shareName: data, readOnly: true, secretNamespace: system}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: vspherevolume}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  vsphereVolume: {volumePath: disk, fsType: ext4, storagePolicyName: a, storagePolicyID: b}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: quobyte}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  quobyte: {registry: "registry.example.com:7861", volume: data, user: ann, group: staff, tenant: shop, readOnly: true}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: azuredisk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  azureDisk: {diskName: disk, diskURI: "https://disks.example.com/disk.vhd", cachingMode: None, fsType: xfs, kind: Shared, readOnly: true}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: photonpersistentdisk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  photonPersistentDisk: {pdID: disk, fsType: ext4}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: portworxvolume}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  portworxVolume: {volumeID: disk, readOnly: true, fsType: ext4}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: scaleio}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  scaleIO: {gateway: gate, system: main, volumeName: data, sslEnabled: true, fsType: ext4, readOnly: true, storageMode: ThickProvisioned, protectionDomain: a, storagePool: b, secretRef: {namespace: system, name: keys}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: storageos}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  storageos: {volumeName: data, volumeNamespace: shop, readOnly: true, fsType: ext4, secretRef: {namespace: system, name: keys}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: tiered, finalizers: [example.com/hold]}
provisioner: example.com/Disk
parameters: {speed: fast}
reclaimPolicy: Retain
mountOptions: [ro]
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
allowedTopologies:
  - matchLabelExpressions: [{key: failure-domain.beta.kubernetes.io/zone, values: [east, west]}, {key: rack, values: [one]}]
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: gold, finalizers: [example.com/hold]}
driverName: disk.example.com
parameters: {iops: "1000"}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.example.com, finalizers: [example.com/hold]}
spec:
  attachRequired: false
  podInfoOnMount: true
  volumeLifecycleModes: [Persistent, Ephemeral]
  storageCapacity: true
  fsGroupPolicy: File
  tokenRequests: [{audience: vault, expirationSeconds: 600}, {audience: ""}]
  requiresRepublish: true
  seLinuxMount: true
  nodeAllocatableUpdatePeriodSeconds: 60
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: plain.example.com}
spec: {requiresRepublish: true}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: node-1, finalizers: [example.com/hold]}
spec:
  drivers: [{name: disk.example.com, nodeID: one, topologyKeys: [example.com/zone], allocatable: {count: 8}}]
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: east, finalizers: [example.com/hold]}
nodeTopology: {matchLabels: {zone: east}, matchExpressions: [{key: rack, operator: Exists}]}
storageClassName: fast
capacity: 1Ti
maximumVolumeSize: 100Gi
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: by-name, finalizers: [example.com/hold]}
spec: {attacher: disk.example.com, nodeName: node-1, source: {persistentVolumeName: disk}}
status:
  attached: true
  attachmentMetadata: {device: /dev/sdb}
  attachError: {time: "2020-01-02T03:04:05Z", message: Busy., errorCode: 8}
  detachError: {message: Busy.}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: inline}
spec:
  attacher: disk.example.com
  nodeName: node-1
  source: {inlineVolumeSpec: {accessModes: [ReadWriteOnce], csi: {driver: disk.example.com, volumeHandle: one}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: root}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOncePod], hostPath: {path: /}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fc-by-id}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], fc: {wwids: [one]}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: flocker-by-id}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], flocker: {datasetUUID: one}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: usual, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/no-provisioner
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: dated}
nodeTopology:
  matchLabels: {beta.kubernetes.io/os: linux}
  matchExpressions: [{key: beta.kubernetes.io/arch, operator: In, values: [amd64]}]
storageClassName: fast
