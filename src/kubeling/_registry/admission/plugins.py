"""The plugins that every cluster runs, in Kubernetes' order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kubeling._registry.admission import certificates, classes, scheduling
from kubeling._registry.admission.chain import Plugin
from kubeling._registry.admission.escalation import Escalation
from kubeling._registry.admission.limit_ranges import LimitRanger
from kubeling._registry.admission.namespace_lifecycle import NamespaceLifecycle
from kubeling._registry.admission.pod_security.plugin import PodSecurity
from kubeling._registry.admission.quotas import ResourceQuota
from kubeling._registry.admission.service_accounts import ServiceAccounts

if TYPE_CHECKING:
    from kubeling._registry.registry import Registry


def default_plugins(registry: Registry) -> list[Plugin]:
    stored = registry.stored
    return [
        NamespaceLifecycle(stored),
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
        Escalation(stored, registry.authorizer),
        ResourceQuota(stored, registry.environment.clock),
    ]
