"""The restricted standard: the baseline, and a pod must also give up what it does not need."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from kubeling._apimachinery.objects import dig
from kubeling._apiserver.admission.pod_security import baseline
from kubeling._apiserver.admission.pod_security.inspection import Inspected, Violation, distinct, listed, users

_Check = Callable[[Inspected], Iterator[Violation]]

_VOLUME_TYPES = frozenset(
    (
        "configMap",
        "csi",
        "downwardAPI",
        "emptyDir",
        "ephemeral",
        "image",
        "persistentVolumeClaim",
        "projected",
        "secret",
    )
)


def _privilege_escalation(pod: Inspected) -> Iterator[Violation]:
    setting = "securityContext", "allowPrivilegeEscalation"
    if not pod.is_windows and (
        names := [container["name"] for container in pod.containers if dig(container, *setting) is not False]
    ):
        detail = f"{listed('container', names)} must set securityContext.allowPrivilegeEscalation=false"
        yield Violation("allowPrivilegeEscalation != false", detail)


def _capabilities(pod: Inspected) -> Iterator[Violation]:
    setting = "securityContext", "capabilities", "drop"
    keeping = [container["name"] for container in pod.containers if "ALL" not in dig(container, *setting, default=())]
    faults = [f'{listed("container", keeping)} must set securityContext.capabilities.drop=["ALL"]'] if keeping else []
    faults += baseline.added_capabilities(pod, ("NET_BIND_SERVICE",))
    if faults and not pod.is_windows:
        yield Violation("unrestricted capabilities", "; ".join(faults))


def _volumes(pod: Inspected) -> Iterator[Violation]:
    if volumes := [volume for volume in pod.spec.get("volumes", ()) if _VOLUME_TYPES.isdisjoint(volume)]:
        types = distinct(key for volume in volumes for key in volume if key != "name")
        detail = f"{users('volume', [volume['name'] for volume in volumes])} {listed('restricted volume type', types)}"
        yield Violation("restricted volume types", detail)


def _non_root(pod: Inspected) -> Iterator[Violation]:
    reason, setting = "runAsNonRoot != true", "securityContext.runAsNonRoot"
    if who := pod.offenders("runAsNonRoot", lambda value: not value).who:
        yield Violation(reason, f"{who} must not set {setting}=false")
    elif names := pod.lacking("runAsNonRoot"):
        yield Violation(reason, f"pod or {listed('container', names)} must set {setting}=true")


def _root_user(pod: Inspected) -> Iterator[Violation]:
    if who := pod.offenders("runAsUser", lambda user: user == 0).who:
        yield Violation("runAsUser=0", f"{who} must not set runAsUser=0")


def _seccomp(pod: Inspected) -> Iterator[Violation]:
    if pod.is_windows:
        return
    if unconfined := list(baseline.seccomp(pod)):
        yield from unconfined
    elif names := pod.lacking("seccompProfile"):
        wanted = 'securityContext.seccompProfile.type to "RuntimeDefault" or "Localhost"'
        yield Violation("seccompProfile", f"pod or {listed('container', names)} must set {wanted}")


# Each check is listed with the minor version that added it, and the baseline check that it replaces.
_CHECKS: tuple[tuple[_Check, int, _Check | None], ...] = (
    (_privilege_escalation, 8, None),
    (_capabilities, 22, baseline.capabilities),
    (_volumes, 0, baseline.host_paths),
    (_non_root, 0, None),
    (_root_user, 23, None),
    (_seccomp, 19, baseline.seccomp),
)


def checks(minor: int) -> list[_Check]:
    own = {check: replaced for check, since, replaced in _CHECKS if since <= minor}
    return [*(check for check in baseline.CHECKS if check not in own.values()), *own]
