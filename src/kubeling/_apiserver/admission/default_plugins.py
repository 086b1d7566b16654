"""The plugins that every cluster runs, in Kubernetes' order."""

from __future__ import annotations

from kubeling._apimachinery.resources import MUTATING_WEBHOOKS, POLICIES, POLICY_BINDINGS, VALIDATING_WEBHOOKS, Resource
from kubeling._apiserver.admission.chain import AdmissionPlugin, ConfiguredPlugin
from kubeling._apiserver.admission.plugins import classes, permissions, scheduling
from kubeling._apiserver.admission.plugins.limit_ranger import LimitRanger
from kubeling._apiserver.admission.plugins.namespace_lifecycle import NamespaceLifecycle
from kubeling._apiserver.admission.plugins.pod_limit import PodLimit
from kubeling._apiserver.admission.plugins.resource_quota import ResourceQuota
from kubeling._apiserver.admission.plugins.serviceaccount import ServiceAccounts
from kubeling._apiserver.admission.pod_security.plugin import PodSecurity
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._apiserver.webhook_client import WebhookClient
from kubeling._util.environment import Environment


def default_plugins(
    lister: StoreLister,
    environment: Environment,
    resources: ServedResources,
    authorizer: Authorizer,
    client: WebhookClient,
    unseen_capacity: int,
) -> list[AdmissionPlugin | ConfiguredPlugin]:
    # Webhooks and policies are imported when first configured, which keeps them and CEL out of the start.
    def webhooks(resource: Resource) -> AdmissionPlugin:
        from kubeling._apiserver.admission import webhook

        build = webhook.MutatingWebhooks if resource == MUTATING_WEBHOOKS else webhook.ValidatingWebhooks
        return build(lister, resources, authorizer, client, environment.random)

    def policies() -> AdmissionPlugin:
        from kubeling._apiserver.admission.policy import ValidatingPolicies

        return ValidatingPolicies(lister, resources, authorizer)

    return [
        NamespaceLifecycle(lister),
        LimitRanger(lister),
        ServiceAccounts(lister, environment.random),
        scheduling.TaintNodesByCondition(lister),
        PodSecurity(lister),
        scheduling.Priority(lister),
        scheduling.DefaultTolerationSeconds(lister),
        classes.DefaultStorageClass(lister),
        classes.StorageObjectInUseProtection(lister),
        classes.PersistentVolumeClaimResize(lister),
        scheduling.RuntimeClass(lister),
        permissions.CertificateSigners(lister, authorizer),
        permissions.CertificateSubjectRestriction(lister),
        classes.DefaultIngressClass(lister),
        ConfiguredPlugin((MUTATING_WEBHOOKS,), lambda: webhooks(MUTATING_WEBHOOKS)),
        permissions.Escalation(lister, authorizer),
        permissions.ParameterAccess(lister, resources, authorizer),
        ConfiguredPlugin((POLICIES, POLICY_BINDINGS), policies),
        ConfiguredPlugin((VALIDATING_WEBHOOKS,), lambda: webhooks(VALIDATING_WEBHOOKS)),
        ResourceQuota(lister, environment.clock),
        PodLimit(lister, unseen_capacity),
    ]
