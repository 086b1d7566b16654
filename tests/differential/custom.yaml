apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: orders.custom.example.com}
spec:
  group: custom.example.com
  scope: Namespaced
  names: {plural: orders, kind: Order}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count, labelSelectorPath: .status.selector}
      additionalPrinterColumns:
        - {name: Count, type: integer, jsonPath: .spec.count}
        - {name: Price, type: number, jsonPath: .spec.price}
        - {name: Tags, type: string, jsonPath: .spec.tags}
        - {name: Port, type: string, jsonPath: '.spec.ports[?(@.name=="web")].target'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          x-kubernetes-validations: [{rule: self.metadata.name.size() < 60}]
          properties:
            spec:
              type: object
              required: [count]
              x-kubernetes-validations:
                - {rule: "!has(self.price) || self.price * double(self.count) < 1000.0", fieldPath: .price}
                - rule: self.count <= oldSelf.count + 50
                  messageExpression: "'%d is too far from %d'.format([self.count, oldSelf.count])"
                  reason: FieldValueForbidden
              properties:
                count: {type: integer, format: int32, minimum: 1, maximum: 100000, exclusiveMaximum: true}
                dozen: {type: integer, multipleOf: 12}
                price: {type: number, minimum: 0, exclusiveMinimum: true, multipleOf: 0.25}
                gift: {type: boolean, default: false}
                note: {type: string, nullable: true, minLength: 2, maxLength: 64}
                code: {type: string, pattern: '^\pL+$', x-kubernetes-validations: [{rule: self == oldSelf}]}
                speed: {type: string, enum: [slow, fast], default: slow}
                due: {type: string, format: date-time, x-kubernetes-validations: [{rule: self.getFullYear() < 2100}]}
                wait: {type: string, format: duration, x-kubernetes-validations: [{rule: "self < duration('1h')"}]}
                memory: {type: string, maxLength: 20, x-kubernetes-validations: [{rule: sign(quantity(self)) > 0}]}
                peer: {type: string, anyOf: [{format: ipv4}, {format: ipv6}, {format: cidr}]}
                host: {type: string, format: hostname, not: {enum: [web, a]}}
                link: {type: string, format: uri}
                data: {type: string, format: byte}
                label: {type: string, format: k8s-short-name}
                source:
                  type: object
                  properties: {file: {type: string}, url: {type: string}, depth: {type: integer}}
                  oneOf: [{required: [file]}, {required: [url], properties: {depth: {minimum: 1}}}]
                  allOf: [{minProperties: 1}, {properties: {file: {minLength: 2}}}]
                tags: {type: array, x-kubernetes-list-type: set, minItems: 1, maxItems: 9, items: {type: string}}
                limits:
                  type: object
                  maxProperties: 2
                  additionalProperties: {type: integer, x-kubernetes-validations: [{rule: self != 0}]}
                ports:
                  type: array
                  maxItems: 16
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name, protocol]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, maxLength: 15}
                      protocol: {type: string, default: TCP}
                      target:
                        x-kubernetes-int-or-string: true
                        anyOf: [{type: integer}, {type: string}]
                        x-kubernetes-validations:
                          - {rule: "type(self) == string || self > 0", reason: FieldValueRequired}
                          - {rule: "oldSelf.orValue(self) == self", optionalOldSelf: true, message: is fixed}
                template: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                count: {type: integer}
                selector: {type: string}
                phase: {type: string, enum: [Open, Done]}
                steps: {type: array, x-kubernetes-list-type: set, items: {type: string, minLength: 1}}
              x-kubernetes-validations: [{rule: "!has(self.count) || self.count < 100"}]
---
apiVersion: custom.example.com/v1
kind: Order
metadata: {name: full}
spec:
  count: 3
  dozen: 24
  price: 2.5
  note: handle with care
  code: été
  due: "2001-02-03T04:05:06Z"
  wait: 5m
  memory: 1Gi
  peer: 192.0.2.1
  host: shop.example.com
  link: https://example.com/a
  data: dGV4dA==
  label: web
  source: {url: there, depth: 2}
  tags: [a, b]
  limits: {a: 1, b: 2}
  ports: [{name: web, target: 80}, {name: dns, protocol: UDP, target: dns}]
  template: {apiVersion: v1, kind: Pod, metadata: {name: a, labels: {app: a}}, spec: {any: thing}}
status: {count: 1, selector: app=a, phase: Open, steps: [paid]}
---
apiVersion: custom.example.com/v1
kind: Order
metadata: {name: bare}
spec: {count: 1, source: {file: here}}
