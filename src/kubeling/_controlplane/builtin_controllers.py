"""Which controllers there are, and which of them a cluster runs."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller
from kubeling._controllers.clusterrole_aggregation import ROLE_AGGREGATION
from kubeling._controllers.cronjob.controller import CRON_JOB
from kubeling._controllers.daemonset.controller import daemon_set_controller
from kubeling._controllers.deployment.controller import DEPLOYMENT
from kubeling._controllers.disruption import DISRUPTION
from kubeling._controllers.endpoint import ENDPOINT
from kubeling._controllers.endpointslice.controller import ENDPOINT_SLICE
from kubeling._controllers.endpointslice_mirroring import MIRRORING
from kubeling._controllers.event_expiry import EVENT_EXPIRY
from kubeling._controllers.garbage_collector import garbage_collector
from kubeling._controllers.job.controller import job_controller
from kubeling._controllers.job.tracking_finalizer import STRAY_PODS
from kubeling._controllers.namespace import namespace_deletion
from kubeling._controllers.node_lifecycle import NODE_LIFECYCLE
from kubeling._controllers.podgc import PodGarbage
from kubeling._controllers.replicaset.controller import replica_controllers
from kubeling._controllers.resource_quota import resource_quotas
from kubeling._controllers.service_cidr import RANGE_PROTECTION
from kubeling._controllers.serviceaccount import DEFAULT_SERVICE_ACCOUNT, root_certificate_publisher
from kubeling._controllers.serviceaccount_token import token_secrets
from kubeling._controllers.statefulset.controller import stateful_set_controller
from kubeling._controllers.taint_eviction import TaintEviction
from kubeling._controllers.ttl_after_finished import JOB_EXPIRY
from kubeling._controllers.validatingadmissionpolicy_status import POLICY_STATUS
from kubeling._controllers.volume.binder_claims import CLAIM_BINDER
from kubeling._controllers.volume.binder_volumes import VOLUME_BINDER
from kubeling._controllers.volume.ephemeral import EPHEMERAL_VOLUME
from kubeling._controllers.volume.expander import EXPANDER
from kubeling._controllers.volume.protection import ATTRIBUTES_PROTECTION, VOLUME_PROTECTION, claim_protection
from kubeling._controllers.volume.provisioner import PROVISIONER, VOLUME_DELETER
from kubeling._helpers.serviceaccount import Signer
from kubeling._scheduler.scheduler import Scheduler


class ControllerChoiceError(KubelingError, ValueError):
    pass


def builtin_controllers(authority: str, signer: Signer | None = None) -> list[Controller]:
    """The controllers that `--controllers` chooses from, with fresh state. Seeded runs depend on their order.

    `authority` is the certificate that pods are given to trust. Without the server's `signer`, no Secret gets a token.
    """
    return [
        DEFAULT_SERVICE_ACCOUNT,
        root_certificate_publisher(authority),
        ROLE_AGGREGATION,
        POLICY_STATUS,
        resource_quotas(),
        *([token_secrets(authority, signer)] if signer else []),
        namespace_deletion(),
        garbage_collector(),
        DEPLOYMENT,
        *replica_controllers(),
        stateful_set_controller(),
        daemon_set_controller(),
        job_controller(),
        STRAY_PODS,
        JOB_EXPIRY,
        CRON_JOB,
        ENDPOINT,
        ENDPOINT_SLICE,
        MIRRORING,
        RANGE_PROTECTION,
        CLAIM_BINDER,
        VOLUME_BINDER,
        EXPANDER,
        claim_protection(),
        VOLUME_PROTECTION,
        ATTRIBUTES_PROTECTION,
        EPHEMERAL_VOLUME,
        PROVISIONER,
        VOLUME_DELETER,
        DISRUPTION,
        NODE_LIFECYCLE,
        TaintEviction().controller(),
        PodGarbage().controller(),
        EVENT_EXPIRY,
        Scheduler().controller(),
    ]


def chosen(controllers: Sequence[Controller], choice: str) -> list[Controller]:
    """As kube-controller-manager's flag: `*` for all, `job` for one, `-job` for all but one. The first mention wins."""
    words = [word.strip() for word in choice.split(",") if word.strip()]
    known = sorted({each.name for each in controllers})
    for word in words:
        if word != "*" and word.removeprefix("-") not in known:
            raise ControllerChoiceError(f"no controller is named {quote(word)}: choose from {', '.join(known)}")
    if words and all(word.startswith("-") for word in words):
        others = quote(",".join(("*", *words)))
        raise ControllerChoiceError(f"{quote(choice)} would run no controller: for all the others, write {others}")

    def is_on(name: str) -> bool:
        return next((word == name for word in words if word.removeprefix("-") == name), "*" in words)

    return [each for each in controllers if is_on(each.name)]
