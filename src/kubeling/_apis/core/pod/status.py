"""A pod's `status` subresource."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path
from kubeling._apimachinery.objects import Obj, dig, without_empty
from kubeling._apis.core.pod.annotations import annotation_changes
from kubeling._apis.core.pod.helpers import with_each
from kubeling._apis.core.pod.security_context import unix_id
from kubeling._apis.feature_gates import without_disabled_fields
from kubeling._apis.strategy import StatusSubresource, WriteContext
from kubeling._apis.validation.fields import FieldValidator, all_of, each, immutable, never, values_at
from kubeling._apis.validation.formats import dns_subdomain, non_negative_integer, qualified_name
from kubeling._apis.validation.ip_formats import ip_address, ip_warnings, parse_ip
from kubeling._helpers.pods import STATUS_LISTS, is_sidecar

_STATUS = Path("status")
_observed_generation = FieldValidator("observedGeneration", non_negative_integer)


def _prepare(new: Obj, old: Obj, _ctx: WriteContext) -> Obj:
    """Keeps `qosClass` and the observed generations when a client that predates them leaves them out."""

    def with_generation(condition: Obj) -> Obj:
        if "observedGeneration" in condition:
            return condition
        before = find_condition(conditions_of(old), condition["type"])
        return without_empty(observedGeneration=dig(before, "observedGeneration")) | condition

    kept = {key: old["status"][key] for key in ("qosClass", "observedGeneration") if key in old["status"]}
    status = without_disabled_fields("Pod", new)["status"]
    return {**new, "status": kept | with_each(status, "conditions", with_generation)}


def _condition_type(condition: Obj, at: Path) -> Iterator[FieldError]:
    yield from qualified_name(condition["type"], at / "Type")


def _one_address_per_family(entries: list[Obj], at: Path) -> Iterator[FieldError]:
    for index, entry in enumerate(entries):
        yield from ip_address(entry["ip"], at / index)
    if len(entries) < 2:
        return
    addresses = [parse_ip(entry["ip"]) for entry in entries]
    if None in addresses:
        bad = addresses.index(None)
        problem = f"failed to check for dual stack with error:invalid IP[{bad}]: {entries[bad]['ip']}"
        yield FieldError(at, "InternalError", f"Internal error: {problem}")
    if None in addresses or len(entries) > 2 or len({address.version for address in addresses if address}) < 2:
        detail = "may specify no more than one IP for each IP family"
        yield Invalid(at, [{"IP": entry["ip"]} for entry in entries], detail)


def _first_host_address(pod: Obj, _at: Path) -> Iterator[FieldError]:
    entries = pod["status"].get("hostIPs")
    if entries and entries[0]["ip"] != pod["status"].get("hostIP", ""):
        yield Invalid(_STATUS / "hostIPs" / 0 / "ip", entries[0]["ip"], "must be equal to `hostIP`")


def _claim_statuses(pod: Obj, _at: Path) -> Iterator[FieldError]:
    offered, seen = {claim["name"] for claim in pod["spec"].get("resourceClaims", ())}, set()
    for index, status in enumerate(pod["status"].get("resourceClaimStatuses", ())):
        name, at = status["name"], _STATUS / "resourceClaimStatuses" / index / "name"
        if name not in offered:
            yield Invalid(at, name, "must match the name of an entry in `spec.resourceClaims`")
        if name in seen:
            yield Duplicate(at, name)
        seen.add(name)
        if "resourceClaimName" in status:
            yield from dns_subdomain(status["resourceClaimName"], at)


_linux_user = all_of(
    FieldValidator("uid", unix_id), FieldValidator("gid", unix_id), FieldValidator("supplementalGroups", each(unix_id))
)


def _users(pod: Obj, at: Path) -> Iterator[FieldError]:
    check = never("cannot be set for a windows pod") if dig(pod, "spec", "os", "name") == "windows" else _linux_user
    for key in STATUS_LISTS.values():
        for user, here in values_at(pod, f"status.{key}.user.linux", at):
            yield from check(user, here)


def _stay_terminated(new: Obj, old: Obj) -> Iterator[FieldError]:
    """A container that will not be restarted cannot leave its final state."""
    spec = old["spec"]
    for key in STATUS_LISTS.values():
        policy = "Never" if key == "ephemeralContainerStatuses" else spec["restartPolicy"]
        for index, was in enumerate(() if policy == "Always" else old["status"].get(key, ())):
            ended = was["state"].get("terminated")
            if not ended or (policy == "OnFailure" and ended["exitCode"]):
                continue
            if any(init["name"] == was["name"] and is_sidecar(init) for init in spec.get("initContainers", ())):
                continue
            for status in new["status"].get(key, ()):
                if status["name"] == was["name"] and "terminated" not in status["state"]:
                    yield Forbidden(_STATUS / key / index / "state", "may not be transitioned to non-terminated state")


def _warnings(new: Obj, _old: Obj | None) -> list[str]:
    return ip_warnings(new, "status.podIPs.ip") + ip_warnings(new, "status.hostIPs.ip")


STATUS = StatusSubresource(
    fixed=("spec", "metadata.ownerReferences", "metadata.deletionTimestamp"),
    # A create keeps only `qosClass` of the status that the pod is sent with.
    settable_on_create=True,
    prepare_for_write=_prepare,
    validate=(
        FieldValidator("status.conditions", each(_condition_type, _observed_generation)),
        FieldValidator("status", FieldValidator("nominatedNodeName", dns_subdomain), _observed_generation),
        _claim_statuses,
        FieldValidator("status.podIPs", _one_address_per_family),
        _first_host_address,
        FieldValidator("status.hostIPs", _one_address_per_family),
        _users,
    ),
    validate_update=(annotation_changes, immutable("status.qosClass"), _stay_terminated),
    warnings=_warnings,
)
