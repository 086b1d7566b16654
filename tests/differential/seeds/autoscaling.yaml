apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: resources}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}
    - type: ContainerResource
      containerResource: {name: memory, container: main, target: {type: AverageValue, averageValue: 1Gi}}
    - {type: Pods, pods: {metric: {name: packets}, target: {type: AverageValue, averageValue: 1k}}}
  behavior:
    scaleUp: {stabilizationWindowSeconds: 30, selectPolicy: Min, policies: [{type: Pods, value: 2, periodSeconds: 60}]}
    scaleDown: {selectPolicy: Disabled}
status:
  currentReplicas: 2
  desiredReplicas: 3
  currentMetrics: [{type: Resource, resource: {name: cpu, current: {averageUtilization: 70, averageValue: 70m}}}]
  conditions: [{type: AbleToScale, status: "True", reason: Ready, lastTransitionTime: "2001-02-03T04:05:06Z"}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: outside}
spec:
  scaleTargetRef: {apiVersion: v1, kind: ReplicationController, name: web}
  maxReplicas: 3
  metrics:
    - type: Object
      object:
        describedObject: {apiVersion: networking.k8s.io/v1, kind: Ingress, name: front}
        metric: {name: requests, selector: {matchLabels: {verb: GET}}}
        target: {type: Value, value: 10k}
    - {type: External, external: {metric: {name: queue}, target: {type: AverageValue, averageValue: "30"}}}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: cpu}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: 5
  targetCPUUtilizationPercentage: 50
status: {currentReplicas: 2, desiredReplicas: 2, currentCPUUtilizationPercentage: 40}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata:
  name: annotated
  annotations:
    autoscaling.alpha.kubernetes.io/metrics: >-
      [{"type": "Object", "object": {"target": {"kind": "Service", "name": "a"}, "metricName": "hits", "targetValue": "5"}},
      {"type": "External", "external": {"metricName": "queue", "metricSelector": {"matchLabels": {"a": "b"}}, "targetValue": "3"}},
      {"type": "Pods", "pods": {"metricName": "packets", "targetAverageValue": "1000"}},
      {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "a", "targetAverageUtilization": 5}},
      {"type": "Resource", "resource": {"name": "memory", "targetAverageValue": "1Gi"}}]
    autoscaling.alpha.kubernetes.io/behavior: >-
      {"ScaleUp": {"SelectPolicy": "Min", "Policies": [{"Type": "Pods", "Value": 1, "PeriodSeconds": 5}]}}
    autoscaling.alpha.kubernetes.io/conditions: '[{"type": "AbleToScale", "status": "True"}]'
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db}
  maxReplicas: 5
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: readings}
spec:
  scaleTargetRef: {apiVersion: example.com/v1, kind: Shop, name: web}
  maxReplicas: 3
  behavior:
    scaleDown: {stabilizationWindowSeconds: 3600, tolerance: 50m, policies: [{type: Percent, value: 5, periodSeconds: 1800}]}
status:
  observedGeneration: 1
  lastScaleTime: "2001-02-03T04:05:06Z"
  desiredReplicas: 1
  currentMetrics:
    - {type: ContainerResource, containerResource: {name: cpu, container: main, current: {averageValue: 1m}}}
    - {type: External, external: {metric: {name: queue}, current: {value: "3"}}}
    - {type: Pods, pods: {metric: {name: packets}, current: {averageValue: 1k}}}
    - {type: Object, object: {describedObject: {kind: Service, name: a}, metric: {name: hits}, current: {value: "1"}}}
  conditions: [{type: ScalingActive, status: "False", message: No metrics.}]
