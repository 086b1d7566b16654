"""The plugins that every cluster runs, in Kubernetes' order."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from kubeling._core.resources import MUTATING_WEBHOOKS, POLICIES, POLICY_BINDINGS, VALIDATING_WEBHOOKS, Resource
from kubeling._registry.admission import certificates, classes, scheduling
from kubeling._registry.admission.chain import Configured, Plugin
from kubeling._registry.admission.escalation import Escalation
from kubeling._registry.admission.limit_ranges import LimitRanger
from kubeling._registry.admission.namespace_lifecycle import NamespaceLifecycle
from kubeling._registry.admission.parameter_access import ParameterAccess
from kubeling._registry.admission.pod_security.plugin import PodSecurity
from kubeling._registry.admission.quotas import ResourceQuota
from kubeling._registry.admission.service_accounts import ServiceAccounts

if TYPE_CHECKING:
    from kubeling._registry.registry import Registry


def default_plugins(registry: Registry) -> list[Plugin | Configured]:
    def dynamic(module: str, plugin: str, *by: Resource) -> Configured:
        name = f"kubeling._registry.admission.dynamic.{module}"
        return Configured(by, lambda: getattr(importlib.import_module(name), plugin)(registry))

    stored = registry.stored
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
        ParameterAccess(stored, registry.catalog, registry.authorizer),
        dynamic("policies", "Policies", POLICIES, POLICY_BINDINGS),
        dynamic("webhooks", "ValidatingWebhooks", VALIDATING_WEBHOOKS),
        ResourceQuota(stored, registry.environment.clock),
    ]
