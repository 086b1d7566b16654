apiVersion: v1
kind: Service
metadata:
  name: inside
  finalizers: [example.com/hold]
  annotations: {service.kubernetes.io/topology-mode: Auto, service.kubernetes.io/topology-aware-hints: Auto}
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: http, protocol: TCP, appProtocol: kubernetes.io/h2c}
    - {name: dns, port: 53, targetPort: 5353, protocol: UDP}
  clusterIP: 10.96.0.20
  clusterIPs: [10.96.0.20]
  ipFamilies: [IPv4]
  ipFamilyPolicy: PreferDualStack
  type: ClusterIP
  externalIPs: [192.0.2.1]
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
  publishNotReadyAddresses: true
  internalTrafficPolicy: Local
  trafficDistribution: PreferClose
---
apiVersion: v1
kind: Service
metadata: {name: headless}
spec: {clusterIP: None, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: only-a-name}
spec: {clusterIP: None, ipFamilies: [IPv6, IPv4], ipFamilyPolicy: RequireDualStack}
---
apiVersion: v1
kind: Service
metadata: {name: on-nodes}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  ports: [{name: a, port: 53, nodePort: 30053}, {name: b, port: 53, protocol: UDP}, {name: c, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: balanced}
spec:
  type: LoadBalancer
  ports: [{port: 443, nodePort: 30043}]
  loadBalancerIP: 192.0.2.2
  loadBalancerSourceRanges: [192.0.2.0/24]
  loadBalancerClass: example.com/edge
  allocateLoadBalancerNodePorts: true
  externalTrafficPolicy: Local
  healthCheckNodePort: 30044
status:
  loadBalancer:
    ingress:
      - {ip: 192.0.2.2, ipMode: Proxy, ports: [{port: 443, protocol: TCP, error: example.com/Busy}]}
      - {hostname: edge.example.com}
  conditions: [{type: Ready, status: "True", reason: Fine, message: Fine., lastTransitionTime: "2020-01-02T03:04:05Z"}]
---
apiVersion: v1
kind: Service
metadata: {name: direct, annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: "192.0.2.0/24, 10.0.0.0/8"}}
spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 443}]}
---
apiVersion: v1
kind: Service
metadata: {name: alias}
spec: {type: ExternalName, externalName: db.example.com.}
---
apiVersion: v1
kind: Endpoints
metadata: {name: own, finalizers: [example.com/hold]}
subsets:
  - addresses:
      - {ip: 192.0.2.1, hostname: one, nodeName: node-1, targetRef: {kind: Pod, name: one}}
      - {ip: "2001:db8::1"}
    notReadyAddresses: [{ip: 192.0.2.2}]
    ports: [{name: http, port: 80, protocol: TCP, appProtocol: http}, {name: dns, port: 53}]
  - addresses: [{ip: 192.0.2.3}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: four, labels: {kubernetes.io/service-name: web}, finalizers: [example.com/hold]}
addressType: IPv4
endpoints:
  - addresses: [192.0.2.1, 192.0.2.2]
    conditions: {ready: true, serving: true, terminating: false}
    hostname: one
    targetRef: {kind: Pod, name: one}
    deprecatedTopology: {kubernetes.io/hostname: node-1}
    nodeName: node-1
    zone: east
    hints: {forZones: [{name: east}], forNodes: [{name: node-1}]}
ports: [{name: http, port: 80, protocol: TCP, appProtocol: http}, {port: 53}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: six}
addressType: IPv6
endpoints: [{addresses: ["2001:db8::1"]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: named}
addressType: FQDN
endpoints: [{addresses: [db.example.com]}]
ports: [{name: any}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site, annotations: {kubernetes.io/ingress.class: edge}, finalizers: [example.com/hold]}
spec:
  ingressClassName: edge
  defaultBackend: {service: {name: web, port: {number: 80}}}
  tls: [{hosts: [a.example.com, "*.example.com"], secretName: keys}]
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
          - {path: /static, pathType: ImplementationSpecific, backend: {resource: {apiGroup: example.com, kind: Bucket, name: files}}}
    - host: "*.example.com"
      http: {paths: [{path: /exact, pathType: Exact, backend: {service: {name: web, port: {number: 80}}}}]}
status:
  loadBalancer:
    ingress: [{ip: 192.0.2.2, hostname: edge.example.com, ports: [{port: 443, protocol: TCP, error: example.com/Busy}]}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: fallback}
spec: {defaultBackend: {resource: {kind: Bucket, name: files}}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: edge, finalizers: [example.com/hold]}
spec:
  controller: example.com/edge
  parameters: {apiGroup: example.com, kind: Settings, name: edge, scope: Namespace, namespace: system}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: plain}
spec: {controller: example.com/plain, parameters: {kind: Settings, name: plain}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: fence, finalizers: [example.com/hold]}
spec:
  podSelector: {matchLabels: {app: web}, matchExpressions: [{key: tier, operator: Exists}]}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: 80, endPort: 90}, {port: http}]
      from:
        - {podSelector: {matchLabels: {app: proxy}}, namespaceSelector: {matchLabels: {team: a}}}
        - ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}
  egress:
    - ports: [{protocol: UDP}]
      to: [{ipBlock: {cidr: "2001:db8::/32"}}, {namespaceSelector: {}}]
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.9, finalizers: [example.com/hold]}
spec: {parentRef: {group: example.com, resource: gateways, namespace: shop, name: edge}}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: both, finalizers: [example.com/hold]}
spec: {cidrs: ["fd00:96::/112", 10.96.0.0/16]}
status:
  conditions: [{type: Ready, status: "True", reason: Fine, message: Fine., lastTransitionTime: "2020-01-02T03:04:05Z"}]
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: single}
spec: {cidrs: ["fd00:97::/112"]}
