apiVersion: v1
kind: Pod
metadata: {name: plain, labels: {app: web}}
spec:
  containers: [{name: app, image: "app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: containers, labels: {app: web}}
spec:
  restartPolicy: OnFailure
  terminationGracePeriodSeconds: 20
  activeDeadlineSeconds: 600
  automountServiceAccountToken: false
  imagePullSecrets: [{name: registry}]
  initContainers:
    - {name: setup, image: "setup:1", ports: [{containerPort: 81, hostPort: 8080}]}
    - name: sidecar
      image: sidecar
      restartPolicy: Always
      startupProbe: {grpc: {port: 9000, service: health}, terminationGracePeriodSeconds: 5}
      lifecycle: {postStart: {httpGet: {port: 80}}, preStop: {tcpSocket: {port: 80}}}
  containers:
    - name: app
      image: "app:1"
      imagePullPolicy: Never
      command: [run]
      args: [--fast]
      workingDir: /app
      stdin: true
      stdinOnce: true
      tty: true
      terminationMessagePath: /tmp/end
      terminationMessagePolicy: FallbackToLogsOnError
      ports:
        - {name: http, containerPort: 80, hostPort: 8080, hostIP: 192.0.2.1}
        - {name: dns, containerPort: 53, protocol: UDP}
      livenessProbe:
        httpGet: {host: example.com, path: /ok, port: http, scheme: HTTPS, httpHeaders: [{name: X-Probe, value: live}]}
        initialDelaySeconds: 1
        timeoutSeconds: 2
        periodSeconds: 3
        successThreshold: 1
        failureThreshold: 4
      readinessProbe: {tcpSocket: {host: example.com, port: 80}, successThreshold: 2}
      startupProbe: {exec: {command: [check]}}
      lifecycle: {postStart: {exec: {command: [begin]}}, preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Pod
metadata: {name: variables}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  containers:
    - name: app
      image: "app:1"
      env:
        - {name: PLAIN, value: text}
        - {name: PLAIN, value: "$(PLAIN) again"}
        - {name: NODE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
        - {name: LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
        - {name: CPU, valueFrom: {resourceFieldRef: {containerName: app, resource: limits.cpu, divisor: 1m}}}
        - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: requests.memory, divisor: 1Mi}}}
        - {name: SETTING, valueFrom: {configMapKeyRef: {name: settings, key: a, optional: true}}}
        - {name: SECRET, valueFrom: {secretKeyRef: {name: secrets, key: b, optional: false}}}
      envFrom:
        - {prefix: APP_, configMapRef: {name: settings, optional: true}}
        - {secretRef: {name: secrets, optional: true}}
---
apiVersion: v1
kind: Pod
metadata: {name: resources}
spec:
  automountServiceAccountToken: false
  resourceClaims: [{name: gpu, resourceClaimName: shared}, {name: nic, resourceClaimTemplateName: own}]
  initContainers:
    - {name: setup, image: setup, resources: {limits: {cpu: "1", memory: 1Gi}}}
    - {name: sidecar, image: sidecar, restartPolicy: Always, resources: {requests: {cpu: 10m}}}
  containers:
    - name: app
      image: "app:1"
      resources:
        requests: {cpu: 100m, memory: 64Mi, ephemeral-storage: 1Gi, example.com/device: "1"}
        limits: {cpu: "2", memory: 1Gi, hugepages-2Mi: 4Mi, example.com/device: "1"}
        claims: [{name: gpu}, {name: nic, request: fast}]
      resizePolicy:
        - {resourceName: cpu, restartPolicy: NotRequired}
        - {resourceName: memory, restartPolicy: RestartContainer}
status:
  resourceClaimStatuses: [{name: nic, resourceClaimName: resources-nic}]
---
apiVersion: v1
kind: Pod
metadata: {name: pod-level}
spec:
  automountServiceAccountToken: false
  restartPolicy: Never
  resources: {requests: {cpu: "1"}, limits: {cpu: "2", memory: 2Gi, hugepages-2Mi: 8Mi}}
  containers:
    - {name: app, image: app, resources: {requests: {cpu: 100m}, limits: {memory: 1Gi, hugepages-2Mi: 4Mi}}}
    - {name: other, image: other}
---
apiVersion: v1
kind: Pod
metadata: {name: placement, labels: {app: web, track: stable}}
spec:
  automountServiceAccountToken: false
  schedulerName: manual
  priorityClassName: system-cluster-critical
  priority: 2000000000
  preemptionPolicy: PreemptLowerPriority
  schedulingGates: [{name: example.com/quota}]
  readinessGates: [{conditionType: example.com/ready}]
  nodeSelector: {disk: ssd}
  tolerations:
    - {key: dedicated, operator: Equal, value: web, effect: NoSchedule}
    - {key: example.com/gone, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: In, values: [a]}, {key: cores, operator: Gt, values: ["4"]}]
            matchFields: [{key: metadata.name, operator: NotIn, values: [node-1]}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 10, preference: {matchExpressions: [{key: zone, operator: NotIn, values: [b]}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - labelSelector: {matchLabels: {tier: cache}}
          namespaces: [other]
          namespaceSelector: {matchExpressions: [{key: team, operator: Exists}]}
          topologyKey: zone
          matchLabelKeys: [app]
          mismatchLabelKeys: [track]
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            labelSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
            topologyKey: kubernetes.io/hostname
  topologySpreadConstraints:
    - maxSkew: 1
      minDomains: 2
      topologyKey: zone
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {matchLabels: {app: web}}
      matchLabelKeys: [track]
      nodeAffinityPolicy: Honor
      nodeTaintsPolicy: Ignore
  containers: [{name: app, image: app}]
---
apiVersion: v1
kind: Pod
metadata:
  name: network
  annotations:
    controller.kubernetes.io/pod-deletion-cost: "10"
    scheduler.alpha.kubernetes.io/tolerations: '[{"key": "a", "operator": "Exists"}]'
spec:
  serviceAccountName: default
  hostNetwork: true
  hostPID: true
  hostIPC: true
  hostname: web
  subdomain: shop
  setHostnameAsFQDN: true
  dnsPolicy: None
  dnsConfig: {nameservers: [192.0.2.53], searches: [example.com], options: [{name: ndots, value: "2"}]}
  hostAliases: [{ip: 192.0.2.1, hostnames: [db.example.com]}]
  containers: [{name: app, image: app, ports: [{containerPort: 80}, {containerPort: 443, hostPort: 443}]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: linux
  annotations:
    container.apparmor.security.beta.kubernetes.io/other: localhost/strict
    seccomp.security.alpha.kubernetes.io/pod: runtime/default
    container.seccomp.security.alpha.kubernetes.io/app: localhost/profiles/app.json
spec:
  automountServiceAccountToken: false
  os: {name: linux}
  hostUsers: false
  shareProcessNamespace: true
  securityContext:
    runAsUser: 1000
    runAsGroup: 1000
    runAsNonRoot: true
    fsGroup: 2000
    fsGroupChangePolicy: OnRootMismatch
    supplementalGroups: [3000]
    supplementalGroupsPolicy: Strict
    seLinuxChangePolicy: Recursive
    seLinuxOptions: {user: u, role: r, type: t, level: s0}
    seccompProfile: {type: RuntimeDefault}
    appArmorProfile: {type: RuntimeDefault}
    sysctls: [{name: net.core.somaxconn, value: "1024"}, {name: kernel.shmmax, value: "1"}]
  containers:
    - name: app
      image: app
      securityContext:
        runAsUser: 1
        runAsGroup: 1
        runAsNonRoot: true
        privileged: false
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        procMount: Unmasked
        capabilities: {add: [NET_ADMIN], drop: [ALL]}
        seLinuxOptions: {level: s0}
        seccompProfile: {type: Localhost, localhostProfile: profiles/app.json}
        appArmorProfile: {type: Localhost, localhostProfile: app}
    - {name: other, image: other}
---
apiVersion: v1
kind: Pod
metadata: {name: windows}
spec:
  automountServiceAccountToken: false
  os: {name: windows}
  hostNetwork: true
  securityContext:
    windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM', gmsaCredentialSpecName: web}
  containers:
    - {name: app, image: app, securityContext: {windowsOptions: {hostProcess: true, gmsaCredentialSpec: "{}"}}}
---
apiVersion: v1
kind: Pod
metadata: {name: mounts}
spec:
  automountServiceAccountToken: false
  volumes:
    - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
    - {name: host, hostPath: {path: /var/log, type: Directory}}
    - {name: disk, persistentVolumeClaim: {claimName: disk, readOnly: true}}
    - name: own
      ephemeral:
        volumeClaimTemplate:
          metadata: {labels: {app: web}, annotations: {note: text}}
          spec: {accessModes: [ReadWriteOnce], storageClassName: fast, resources: {requests: {storage: 1Gi}}}
  containers:
    - name: app
      image: app
      securityContext: {privileged: true}
      volumeMounts:
        - {name: scratch, mountPath: /scratch, subPath: app, readOnly: true, recursiveReadOnly: Enabled}
        - {name: host, mountPath: /host, subPathExpr: $(NODE), mountPropagation: Bidirectional}
      volumeDevices: [{name: disk, devicePath: /dev/disk}, {name: own, devicePath: /dev/own}]
---
apiVersion: v1
kind: Pod
metadata: {name: files}
spec:
  automountServiceAccountToken: false
  volumes:
    - {name: settings, configMap: {name: settings, defaultMode: 256, optional: true, items: [{key: a, path: a, mode: 256}]}}
    - {name: secrets, secret: {secretName: secrets, defaultMode: 256, optional: true, items: [{key: a, path: a/b}]}}
    - name: about
      downwardAPI:
        defaultMode: 256
        items:
          - {path: labels, mode: 256, fieldRef: {fieldPath: metadata.labels}}
          - {path: cpu, resourceFieldRef: {containerName: app, resource: limits.cpu, divisor: 1m}}
    - name: all
      projected:
        defaultMode: 256
        sources:
          - configMap: {name: settings, optional: true, items: [{key: a, path: a}]}
          - secret: {name: secrets, optional: true, items: [{key: b, path: web}]}
          - downwardAPI: {items: [{path: Word, fieldRef: {fieldPath: metadata.name}}]}
          - serviceAccountToken: {audience: api, expirationSeconds: 600, path: other-name}
  containers: [{name: app, image: app}]
---
apiVersion: v1
kind: Pod
metadata: {name: cloud-disks}
spec:
  automountServiceAccountToken: false
  volumes:
    - {name: aws, awsElasticBlockStore: {volumeID: v, fsType: ext4, partition: 1, readOnly: true}}
    - {name: gce, gcePersistentDisk: {pdName: d, fsType: ext4, partition: 1, readOnly: true}}
    - {name: azure, azureDisk: {diskName: d, diskURI: /subscriptions/s, kind: Managed, cachingMode: None, fsType: ext4, readOnly: true}}
    - {name: share, azureFile: {secretName: s, shareName: share, readOnly: true}}
    - {name: cinder, cinder: {volumeID: v, fsType: ext4, readOnly: true, secretRef: {name: s}}}
    - {name: vsphere, vsphereVolume: {volumePath: p, fsType: ext4, storagePolicyName: gold, storagePolicyID: "1"}}
    - {name: photon, photonPersistentDisk: {pdID: d, fsType: ext4}}
    - {name: portworx, portworxVolume: {volumeID: v, fsType: ext4, readOnly: true}}
    - {name: csi, csi: {driver: example.com, fsType: ext4, readOnly: true, volumeAttributes: {a: b}, nodePublishSecretRef: {name: s}}}
    - {name: flex, flexVolume: {driver: example.com/flex, fsType: ext4, readOnly: true, options: {a: b}, secretRef: {name: s}}}
    - {name: git, gitRepo: {repository: r, revision: main, directory: src}}
  containers: [{name: app, image: app}]
---
apiVersion: v1
kind: Pod
metadata: {name: network-disks}
spec:
  automountServiceAccountToken: false
  volumes:
    - {name: nfs, nfs: {server: example.com, path: /export, readOnly: true}}
    - name: iscsi
      iscsi:
        targetPortal: 192.0.2.1:3260
        portals: [192.0.2.2:3260]
        iqn: iqn.2001-04.com.example:disk
        initiatorName: iqn.2001-04.com.example:me
        iscsiInterface: eth
        lun: 1
        fsType: ext4
        readOnly: true
        chapAuthDiscovery: true
        chapAuthSession: true
        secretRef: {name: s}
    - {name: fc, fc: {targetWWNs: [w], lun: 1, fsType: ext4, readOnly: true}}
    - {name: wwid, fc: {wwids: [w]}}
    - {name: gluster, glusterfs: {endpoints: e, path: p, readOnly: true}}
    - {name: rbd, rbd: {monitors: [m], image: i, pool: p, user: u, keyring: /k, fsType: ext4, readOnly: true, secretRef: {name: s}}}
    - {name: ceph, cephfs: {monitors: [m], path: /p, user: u, secretFile: /s, readOnly: true, secretRef: {name: s}}}
    - {name: flocker, flocker: {datasetName: d}}
    - {name: flocker-id, flocker: {datasetUUID: d}}
    - {name: quobyte, quobyte: {registry: "example.com:1", volume: v, user: u, group: g, tenant: t, readOnly: true}}
    - {name: storageos, storageos: {volumeName: v, volumeNamespace: space, fsType: ext4, readOnly: true, secretRef: {name: s}}}
    - name: scaleio
      scaleIO:
        gateway: g
        system: s
        volumeName: v
        secretRef: {name: s}
        sslEnabled: true
        protectionDomain: d
        storagePool: p
        storageMode: ThickProvisioned
        fsType: ext4
        readOnly: true
  containers: [{name: app, image: app}]
---
apiVersion: v1
kind: Pod
metadata: {name: running}
spec:
  automountServiceAccountToken: false
  nodeName: node-1
  initContainers: [{name: setup, image: setup}]
  containers: [{name: app, image: app}]
status:
  phase: Running
  observedGeneration: 1
  reason: Fine
  message: text
  startTime: "2001-02-03T04:05:06Z"
  hostIP: 192.0.2.1
  hostIPs: [{ip: 192.0.2.1}, {ip: "2001:db8::1"}]
  podIP: 198.51.100.1
  podIPs: [{ip: 198.51.100.1}, {ip: "2001:db8::2"}]
  conditions: [{type: Ready, status: "True", observedGeneration: 1, lastTransitionTime: "2001-02-03T04:05:06Z"}]
  initContainerStatuses:
    - {name: setup, image: setup, imageID: a, ready: true, restartCount: 0, state: {terminated: {exitCode: 0}}}
  containerStatuses:
    - name: app
      image: app
      imageID: b
      containerID: c
      ready: true
      started: true
      restartCount: 1
      state: {running: {startedAt: "2001-02-03T04:05:06Z"}}
      lastState: {terminated: {exitCode: 1, signal: 9, reason: Error}}
      allocatedResources: {cpu: 100m}
      resources: {requests: {cpu: 100m}}
      volumeMounts: [{name: a, mountPath: /a, readOnly: true, recursiveReadOnly: Disabled}]
      user: {linux: {uid: 1, gid: 1, supplementalGroups: [2]}}
---
apiVersion: v1
kind: Pod
metadata: {name: mirror, annotations: {kubernetes.io/config.mirror: hash}}
spec:
  nodeName: node-1
  containers: [{name: app, image: app}]
---
apiVersion: v1
kind: PodTemplate
metadata: {name: template}
template:
  metadata: {labels: {app: web}, annotations: {container.apparmor.security.beta.kubernetes.io/app: runtime/default}}
  spec:
    hostNetwork: true
    serviceAccount: robot
    runtimeClassName: sandbox
    overhead: {cpu: 10m}
    preemptionPolicy: Never
    topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {a: b}}, matchLabelKeys: [app]}
    volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}]
    containers: [{name: app, image: app, ports: [{containerPort: 80}], resources: {limits: {cpu: "1"}}}]
