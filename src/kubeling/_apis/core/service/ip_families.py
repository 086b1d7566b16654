"""A Service's IP families. The cluster is single-stack, so only a Service that needs no address may have IPv6."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apis.core.service.helpers import HEADLESS, cluster_ips, has_cluster_ip, is_headless
from kubeling._apis.validation.fields import FieldValidator, all_of, distinct, each, one_of
from kubeling._apis.validation.ip_formats import ip_address, parse_ip

SPEC = Path("spec")
_CONFIGURED = "IPv4"
_FAMILIES = ("IPv4", "IPv6")
_LISTS = (("clusterIPs", "cluster IP", "cluster IPs"), ("ipFamilies", "IP family", "IP families"))


def _family_of(text: str) -> str:
    address = parse_ip(text)
    return f"IPv{address.version}" if address else ""


def _is_headless_without_selector(spec: Obj) -> bool:
    return spec.get("clusterIP") == HEADLESS and "selector" not in spec


def _list_starts_with_cluster_ip(spec: Obj, at: Path) -> Iterator[FieldError]:
    if (ips := spec.get("clusterIPs")) and "clusterIP" not in spec:
        yield Invalid(at / "clusterIPs", ips, "must be empty when `clusterIP` is not specified")
    elif ips and ips[0] != spec["clusterIP"]:
        yield Invalid(at / "clusterIPs", ips, "first value must match `clusterIP`")


def _addresses(spec: Obj, parent: Path) -> Iterator[FieldError]:
    ips, at = spec.get("clusterIPs", []), parent / "clusterIPs"
    if is_headless(spec):
        return
    malformed = list(each(ip_address)(ips, at))
    if ips[:1] == [HEADLESS]:
        malformed[0] = Invalid(at, ips, "'None' must be the first and only value")
    yield from malformed
    if len(ips) > 2:
        yield Invalid(at, ips, "may only hold up to 2 values")
    if malformed:
        return
    if len(ips) > 1 and len({*map(_family_of, ips)}) == 1:
        yield Invalid(at, ips, "may specify no more than one IP for each IP family")
    for index, (ip, family) in enumerate(zip(ips, spec.get("ipFamilies", ()), strict=False)):
        if family in _FAMILIES and family != _family_of(ip):
            yield Invalid(at / index, ip, f"expected an {family} value as indicated by `ipFamilies[{index}]`")


address_fields = all_of(
    _list_starts_with_cluster_ip,
    FieldValidator("ipFamilies", each(one_of(*_FAMILIES)), distinct(ignore_empty=True)),
    FieldValidator("ipFamilyPolicy", one_of("PreferDualStack", "RequireDualStack", "SingleStack")),
    _addresses,
)


def with_policy(spec: Obj, old: Obj) -> Obj:
    usual = "RequireDualStack" if _is_headless_without_selector(spec) else "SingleStack"
    return {**spec, "ipFamilyPolicy": spec.get("ipFamilyPolicy", old.get("ipFamilyPolicy", usual))}


def narrowed(spec: Obj, old: Obj) -> Obj:
    """Drops the second family when an update sets the policy to SingleStack and leaves the families as they were."""
    families = spec.get("ipFamilies")
    if spec["ipFamilyPolicy"] == "SingleStack" and families and families == old.get("ipFamilies"):
        return {**spec, "ipFamilies": families[:1]}
    return spec


def policy_errors(spec: Obj, old: Obj) -> Iterator[FieldError]:
    policy, at = spec["ipFamilyPolicy"], SPEC / "ipFamilyPolicy"
    for field, one, several in _LISTS:
        count = len(spec.get(field, ()))
        if policy == "SingleStack" and count == 2:
            yield Invalid(
                at, policy, f"must be 'RequireDualStack' or 'PreferDualStack' when multiple {several} are specified"
            )
        elif policy != "SingleStack" and 0 < count < len(old.get(field, ())):
            yield Invalid(at, policy, f"must be 'SingleStack' to release the secondary {one}")
    for index, ip in enumerate(cluster_ips(spec)):
        if index >= len(spec.get("ipFamilies", ())) and (family := _family_of(ip)) != _CONFIGURED:
            yield Invalid(
                SPEC / "clusterIPs" / index, spec["clusterIPs"], f"{family} is not configured on this cluster"
            )


def with_families(spec: Obj) -> Obj:
    given = spec.get("ipFamilies", [])
    families = [*given, *map(_family_of, cluster_ips(spec)[len(given) :])] or [_CONFIGURED]
    if _is_headless_without_selector(spec) and spec["ipFamilyPolicy"] != "SingleStack":
        families += [family for family in _FAMILIES if family not in families]
    return {**spec, "ipFamilies": families}


def unconfigured_errors(spec: Obj) -> Iterator[FieldError]:
    if _is_headless_without_selector(spec):
        return
    if (policy := spec["ipFamilyPolicy"]) == "RequireDualStack":
        yield Invalid(SPEC / "ipFamilyPolicy", policy, "this cluster is not configured for dual-stack services")
    for index, family in enumerate(spec["ipFamilies"]):
        if family != _CONFIGURED:
            yield Invalid(SPEC / "ipFamilies" / index, family, "not configured on this cluster")


def address_is_kept(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, before = new["spec"], old["spec"]
    if has_cluster_ip(spec) and has_cluster_ip(before) and spec["clusterIPs"][0] != before["clusterIPs"][0]:
        yield Invalid(SPEC / "clusterIPs" / 0, spec["clusterIPs"], "may not change once set")
