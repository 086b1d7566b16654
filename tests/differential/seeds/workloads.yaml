apiVersion: v1
kind: ReplicationController
metadata: {name: web}
spec:
  replicas: 2
  minReadySeconds: 5
  selector: {app: web}
  template: {metadata: {labels: {app: web, track: stable}}, spec: {containers: [{name: app, image: app}]}}
status:
  replicas: 3
  fullyLabeledReplicas: 3
  readyReplicas: 2
  availableReplicas: 1
  observedGeneration: 1
  conditions: [{type: ReplicaFailure, status: "True"}]
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web}
spec:
  replicas: 2
  minReadySeconds: 5
  selector: {matchLabels: {app: web}, matchExpressions: [{key: track, operator: In, values: [stable]}]}
  template: {metadata: {labels: {app: web, track: stable}}, spec: {containers: [{name: app, image: app}]}}
status:
  replicas: 3
  fullyLabeledReplicas: 3
  readyReplicas: 2
  availableReplicas: 1
  observedGeneration: 1
  conditions: [{type: ReplicaFailure, status: "True"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rolling}
spec:
  replicas: 2
  minReadySeconds: 5
  progressDeadlineSeconds: 60
  revisionHistoryLimit: 3
  paused: true
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 50%}}
  selector: {matchLabels: {app: web}, matchExpressions: [{key: track, operator: DoesNotExist}]}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: app}]}}
status:
  replicas: 3
  updatedReplicas: 3
  readyReplicas: 2
  availableReplicas: 1
  unavailableReplicas: 2
  observedGeneration: 1
  collisionCount: 1
  conditions: [{type: Available, status: "True"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: recreated}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rolling}
spec:
  replicas: 2
  serviceName: db
  minReadySeconds: 5
  revisionHistoryLimit: 3
  podManagementPolicy: Parallel
  ordinals: {start: 1}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      volumes: [{name: scratch, emptyDir: {}}]
      containers: [{name: db, image: db, volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], storageClassName: fast, resources: {requests: {storage: 1Gi}}}
status:
  replicas: 3
  readyReplicas: 2
  availableReplicas: 1
  currentReplicas: 1
  updatedReplicas: 2
  currentRevision: a
  updateRevision: b
  observedGeneration: 1
  collisionCount: 1
  conditions: [{type: Any, status: "True"}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: on-delete}
spec:
  updateStrategy: {type: OnDelete}
  selector: {matchExpressions: [{key: app, operator: In, values: [db]}]}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: rolling, annotations: {deprecated.daemonset.template.generation: "2"}}
spec:
  minReadySeconds: 5
  revisionHistoryLimit: 3
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 10%}}
  selector: {matchLabels: {app: agent}}
  template: {metadata: {labels: {app: agent}}, spec: {nodeSelector: {disk: ssd}, containers: [{name: app, image: app}]}}
status:
  currentNumberScheduled: 3
  desiredNumberScheduled: 3
  updatedNumberScheduled: 2
  numberMisscheduled: 1
  numberReady: 2
  numberAvailable: 1
  numberUnavailable: 2
  observedGeneration: 1
  collisionCount: 1
  conditions: [{type: Any, status: "True"}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: on-delete}
spec:
  updateStrategy: {type: OnDelete}
  selector: {matchExpressions: [{key: app, operator: Exists}]}
  template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: revision}
revision: 2
data: {spec: {replicas: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: plain}
spec:
  parallelism: 2
  completions: 4
  backoffLimit: 3
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 60
  podReplacementPolicy: Failed
  template: {metadata: {labels: {app: work}}, spec: {restartPolicy: OnFailure, containers: [{name: app, image: app}]}}
status:
  startTime: "2001-02-03T04:05:06Z"
  active: 2
  ready: 1
  terminating: 1
  succeeded: 1
  failed: 1
  uncountedTerminatedPods: {succeeded: [a], failed: [web]}
  conditions: [{type: Suspended, status: "False"}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed}
spec:
  completionMode: Indexed
  parallelism: 5
  completions: 5
  backoffLimitPerIndex: 1
  maxFailedIndexes: 2
  managedBy: example.com/controller
  podFailurePolicy:
    rules:
      - {action: FailIndex, onExitCodes: {containerName: app, operator: In, values: [1, 42]}}
      - {action: FailJob, onExitCodes: {operator: NotIn, values: [0, 2]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}
status:
  startTime: "2001-02-03T04:05:06Z"
  completionTime: "2001-02-03T04:05:07Z"
  succeeded: 3
  failed: 2
  completedIndexes: 0-2
  failedIndexes: "3"
  conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
---
apiVersion: batch/v1
kind: Job
# Kubernetes panics on a success policy without completions. Unstored and without parallelism, this gets a default.
metadata: {generateName: succeeding-}
spec:
  completionMode: Indexed
  completions: 5
  successPolicy: {rules: [{succeededIndexes: "0-2,4", succeededCount: 2}, {succeededCount: 4}]}
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: manual}
spec:
  suspend: true
  manualSelector: true
  selector: {matchLabels: {app: work}}
  template: {metadata: {labels: {app: work}}, spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}
status:
  startTime: "2001-02-03T04:05:06Z"
  conditions: [{type: FailureTarget, status: "True"}, {type: Failed, status: "True"}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 3 * * mon-fri"
  timeZone: Europe/Paris
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 60
  suspend: true
  successfulJobsHistoryLimit: 2
  failedJobsHistoryLimit: 2
  jobTemplate:
    metadata: {labels: {app: work}}
    spec:
      template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}
status:
  active: [{apiVersion: batch/v1, kind: Job, name: nightly-1}]
  lastScheduleTime: "2001-02-03T04:05:06Z"
  lastSuccessfulTime: "2001-02-03T04:05:07Z"
