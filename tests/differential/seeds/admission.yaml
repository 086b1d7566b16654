# These are only ever dry runs, but for the policies, which do nothing without a binding.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: injector}
webhooks:
  - name: inject.example.com
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: NoneOnDryRun
    clientConfig: {service: {namespace: shop, name: injector, path: /v1/inject, port: 8443}, caBundle: YQ==}
    failurePolicy: Ignore
    matchPolicy: Exact
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    rules: [{operations: [CREATE, UPDATE], apiGroups: ["", apps], apiVersions: [v1], resources: [pods, pods/status], scope: Namespaced}]
    namespaceSelector: {matchLabels: {inject: "yes"}}
    objectSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [system]}]}
    matchConditions: [{name: example.com/people, expression: "!request.userInfo.username.startsWith('system:')"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: checker}
webhooks:
  - name: check.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: "https://127.0.0.1:9443/check"}
    rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*", "*/scale", "pods/*"]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: replicas}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    matchPolicy: Exact
    namespaceSelector: {matchLabels: {tier: web}}
    objectSelector: {matchExpressions: [{key: exempt, operator: DoesNotExist}]}
    resourceRules: [{operations: [CREATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments], resourceNames: [web]}]
    excludeResourceRules: [{operations: [DELETE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], scope: Cluster}]
  matchConditions: [{name: limited, expression: has(params.data)}]
  variables:
    - {name: limit, expression: int(params.data.limit)}
    - {name: fits, expression: object.spec.replicas <= variables.limit}
  validations:
    - expression: variables.fits || authorizer.requestResource.check('exceed').allowed()
      message: too many
      messageExpression: "'more than ' + string(variables.limit)"
      reason: Forbidden
  auditAnnotations: [{key: count, valueExpression: string(object.spec.replicas)}]
status:
  observedGeneration: 1
  typeChecking: {expressionWarnings: [{fieldRef: "spec.validations[0].expression", warning: doubtful}]}
  conditions: [{type: Ready, status: "True", reason: Checked, message: fine, lastTransitionTime: "2001-01-01T00:00:00Z"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: plain}
spec:
  matchConstraints: {resourceRules: [{operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [secrets]}]}
  validations: [{expression: object.data == oldObject.data}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: by-name}
spec:
  policyName: replicas
  validationActions: [Deny, Audit]
  paramRef: {name: limits, namespace: shop, parameterNotFoundAction: Deny}
  matchResources:
    namespaceSelector: {matchLabels: {tier: web}}
    resourceRules: [{operations: [CREATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: by-selector}
spec:
  policyName: replicas
  validationActions: [Warn]
  paramRef: {selector: {matchLabels: {tier: web}}, parameterNotFoundAction: Allow}
