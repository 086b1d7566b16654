apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.example.com}
spec:
  group: metrics.example.com
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  caBundle: dGV4dA==
  service: {namespace: monitoring, name: adapter, port: 6443}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.local.example.com}
spec: {group: local.example.com, version: v1, groupPriorityMinimum: 1000, versionPriority: 15}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shelves.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: shelves, singular: shelf, kind: Shelf, listKind: ShelfList, shortNames: [sh], categories: [all]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size, labelSelectorPath: .status.selector}
      additionalPrinterColumns: [{name: Size, type: integer, format: int32, jsonPath: .spec.size, priority: 1}]
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata: {type: object, properties: {name: {type: string, maxLength: 30}}}
            spec:
              type: object
              properties:
                size: {type: integer, format: int32, minimum: 0, maximum: 10, default: 1}
                color: {type: string, enum: [red, green], default: red}
              x-kubernetes-validations:
                - rule: self.size >= oldSelf.size
                  message: may only grow
                  messageExpression: "'it was ' + oldSelf.color"
                  reason: FieldValueForbidden
                  fieldPath: .size
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: depots.example.org}
spec:
  group: example.org
  scope: Cluster
  names: {plural: depots, kind: Depot}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1, v1beta1]
      clientConfig: {service: {namespace: depots, name: converter, path: /convert}}
  versions:
    - name: v1beta1
      served: false
      storage: false
      deprecated: true
      deprecationWarning: use v1
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: [{name: Age, type: date, jsonPath: .metadata.creationTimestamp}]
      schema: {openAPIV3Schema: {type: object, properties: {open: {type: boolean}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: crates.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: crates, kind: Crate}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          oneOf: [{required: [ports]}, {properties: {tags: {minItems: 1}}}]
          properties:
            ports:
              type: array
              maxItems: 8
              x-kubernetes-list-type: map
              x-kubernetes-list-map-keys: [name]
              items:
                type: object
                required: [name]
                properties:
                  name: {type: string, pattern: "^[a-z]+$", maxLength: 15}
                  target: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}], default: 80}
                x-kubernetes-validations: [{rule: "!oldSelf.hasValue() || self.name != 'x'", optionalOldSelf: true}]
            tags:
              type: array
              x-kubernetes-list-type: set
              items: {type: string, format: hostname}
              default: [a]
            limits: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: number}, default: {a: 1.5}}
            template:
              type: object
              x-kubernetes-embedded-resource: true
              properties: {metadata: {type: object, properties: {name: {type: string, default: a}}}}
              default: {apiVersion: v1, kind: Pod}
