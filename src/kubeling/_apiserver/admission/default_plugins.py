"""The plugins that every cluster runs, in Kubernetes' order."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from kubeling._apimachinery.resources import MUTATING_WEBHOOKS, POLICIES, POLICY_BINDINGS, VALIDATING_WEBHOOKS, Resource
from kubeling._apiserver.admission.chain import AdmissionPlugin, Configured
from kubeling._apiserver.admission.plugins import certificates, classes, scheduling
from kubeling._apiserver.admission.plugins.limit_ranger import LimitRanger
from kubeling._apiserver.admission.plugins.namespace_lifecycle import NamespaceLifecycle
from kubeling._apiserver.admission.plugins.policy_parameter_access import ParameterAccess
from kubeling._apiserver.admission.plugins.rbac_escalation import Escalation
from kubeling._apiserver.admission.plugins.resource_quota import ResourceQuota
from kubeling._apiserver.admission.plugins.serviceaccount import ServiceAccounts
from kubeling._apiserver.admission.pod_security.plugin import PodSecurity

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry


def default_plugins(registry: Registry) -> list[AdmissionPlugin | Configured]:
    def dynamic(module: str, plugin: str, *by: Resource) -> Configured:
        name = f"kubeling._apiserver.admission.dynamic.{module}"
        return Configured(by, lambda: getattr(importlib.import_module(name), plugin)(registry))

    stored = registry.lister
    return [
        NamespaceLifecycle(registry.store),
        LimitRanger(stored),
        ServiceAccounts(stored, registry.environment.random),
        scheduling.TaintNodesByCondition(),
        PodSecurity(stored),
        scheduling.Priority(stored),
        scheduling.DefaultTolerationSeconds(),
        classes.DefaultStorageClass(stored),
        classes.StorageObjectInUseProtection(),
        classes.PersistentVolumeClaimResize(stored),
        scheduling.RuntimeClass(stored),
        certificates.CertificateSigners(registry.authorizer),
        certificates.CertificateSubjectRestriction(),
        classes.DefaultIngressClass(stored),
        dynamic("webhooks", "MutatingWebhooks", MUTATING_WEBHOOKS),
        Escalation(stored, registry.authorizer),
        ParameterAccess(stored, registry.resources, registry.authorizer),
        dynamic("policies", "Policies", POLICIES, POLICY_BINDINGS),
        dynamic("webhooks", "ValidatingWebhooks", VALIDATING_WEBHOOKS),
        ResourceQuota(stored, registry.environment.clock),
    ]
