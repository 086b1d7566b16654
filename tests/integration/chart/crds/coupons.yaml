apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: coupons.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: coupons, kind: Coupon}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {percent: {type: integer}, code: {type: string}}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
