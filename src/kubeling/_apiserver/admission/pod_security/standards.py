"""The checks of the Pod Security Standards.

The baseline forbids the known ways for a pod to take over its node. The restricted standard adds that a pod must give
up what it does not need.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.text import quote
from kubeling._helpers.pods import containers_of

_CONFINING = ("RuntimeDefault", "Localhost")
_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
# Each value maps to the minor version from which it is allowed.
_SELINUX_TYPES = {"container_t": 0, "container_init_t": 0, "container_kvm_t": 0, "container_engine_t": 31}
_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_keepalive_time": 29,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
}
_HANDLERS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop")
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


class Violation(NamedTuple):
    """One way in which a pod breaks a standard (`policy.CheckResult`)."""

    reason: str
    detail: str


class Offenders(NamedTuple):
    """The holders of a forbidden setting, such as `pod and container "app"`, and the values that they gave it."""

    who: str
    values: list[Any]


@dataclass(frozen=True)
class Inspected:
    """A pod or a template, under the standards of Kubernetes 1.`minor`."""

    annotations: Mapping[str, str]
    spec: Obj
    minor: int

    @cached_property
    def containers(self) -> list[Obj]:
        return [*containers_of(self.spec), *self.spec.get("ephemeralContainers", ())]

    @property
    def is_windows(self) -> bool:
        """Whether it is a Windows pod, which cannot have Linux's settings."""
        return self.minor >= 25 and dig(self.spec, "os", "name") == "windows"

    def containers_with(self, values_of: Callable[[Obj], Iterable[Any]]) -> dict[str, list[Any]]:
        return {container["name"]: values for container in self.containers if (values := list(values_of(container)))}

    def offenders(self, path: str, is_forbidden: Callable[[Any], object]) -> Offenders:
        """The holders of a forbidden value at this path in the pod's or a container's security context."""

        def forbidden(holder: Obj) -> list[Any]:
            value = dig(holder, "securityContext", *path.split("."))
            return [value] if value is not None and is_forbidden(value) else []

        own, by_container = forbidden(self.spec), self.containers_with(forbidden)
        who = ["pod"] * len(own) + [_listed("container", by_container)] * bool(by_container)
        return Offenders(" and ".join(who), [*own, *_merged(by_container)])

    def lacking(self, path: str) -> list[str]:
        """The containers that neither have this setting nor inherit it."""
        keys = ("securityContext", *path.split("."))
        if dig(self.spec, *keys) is not None:
            return []
        return [container["name"] for container in self.containers if dig(container, *keys) is None]


def _merged(by_container: Mapping[str, list[Any]]) -> list[Any]:
    return [value for values in by_container.values() for value in values]


def _quoted(texts: Iterable[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)


def _distinct(values: Iterable[Any]) -> list[str]:
    return sorted(set(map(str, values)))


def _plural(noun: str, items: Collection[Any]) -> str:
    return noun if len(items) == 1 else f"{noun}s"


def _listed(noun: str, names: Collection[str]) -> str:
    return f"{_plural(noun, names)} {_quoted(names)}"


def _users(noun: str, names: Collection[str]) -> str:
    return f"{_listed(noun, names)} {'uses' if len(names) == 1 else 'use'}"


def _app_armor(pod: Inspected) -> Iterator[Violation]:
    who, types = pod.offenders("appArmorProfile.type", lambda type_: type_ not in _CONFINING)
    annotations = sorted(
        f"{key}={quote(value)}"
        for key, value in pod.annotations.items()
        if key.startswith("container.apparmor.security.beta.kubernetes.io/")
        and not (value in ("", "runtime/default") or value.startswith("localhost/"))
    )
    if values := _distinct(types) + annotations:
        who = " and ".join(filter(None, (who, _plural("annotation", annotations) if annotations else "")))
        detail = f"{who} must not set AppArmor profile type to {_quoted(values)}"
        yield Violation(_plural("forbidden AppArmor profile", values), detail)


def _added_capabilities(pod: Inspected, allowed: Collection[str]) -> Iterator[str]:
    def beyond(container: Obj) -> Iterator[str]:
        added = dig(container, "securityContext", "capabilities", "add", default=())
        return (name for name in added if name not in allowed)

    if by_container := pod.containers_with(beyond):
        added = _quoted(_distinct(_merged(by_container)))
        yield f"{_listed('container', by_container)} must not include {added} in securityContext.capabilities.add"


def _capabilities(pod: Inspected) -> Iterator[Violation]:
    return (Violation("non-default capabilities", detail) for detail in _added_capabilities(pod, _CAPABILITIES))


def _host_namespaces(pod: Inspected) -> Iterator[Violation]:
    if shared := [f"{key}=true" for key in ("hostNetwork", "hostPID", "hostIPC") if pod.spec.get(key)]:
        yield Violation("host namespaces", ", ".join(shared))


def _host_paths(pod: Inspected) -> Iterator[Violation]:
    if names := [volume["name"] for volume in pod.spec.get("volumes", ()) if "hostPath" in volume]:
        yield Violation("hostPath volumes", _listed("volume", names))


def _host_ports(pod: Inspected) -> Iterator[Violation]:
    by_container = pod.containers_with(
        lambda container: (port["hostPort"] for port in container.get("ports", ()) if "hostPort" in port)
    )
    if ports := _distinct(_merged(by_container)):
        detail = f"{_users('container', by_container)} {_plural('hostPort', ports)} {', '.join(ports)}"
        yield Violation("hostPort", detail)


def _probed_hosts(pod: Inspected) -> Iterator[Violation]:
    def hosts_of(container: Obj) -> Iterator[str]:
        for handler in filter(None, (dig(container, *path.split(".")) for path in _HANDLERS)):
            yield from filter(None, (dig(handler, action, "host") for action in ("httpGet", "tcpSocket")))

    if pod.minor >= 34 and (by_container := pod.containers_with(hosts_of)):
        hosts = _listed("probe or lifecycle host", _distinct(_merged(by_container)))
        yield Violation("probe or lifecycle host", f"{_users('container', sorted(by_container))} {hosts}")


def _privileged(pod: Inspected) -> Iterator[Violation]:
    if who := pod.offenders("privileged", bool).who:
        yield Violation("privileged", f"{who} must not set securityContext.privileged=true")


def _proc_mount(pod: Inspected) -> Iterator[Violation]:
    who, types = pod.offenders("procMount", lambda type_: type_ != "Default")
    if who:
        yield Violation("procMount", f"{who} must not set securityContext.procMount to {_quoted(_distinct(types))}")


def _se_linux(pod: Inspected) -> Iterator[Violation]:
    def has_bad_type(options: Obj) -> bool:
        return "type" in options and _SELINUX_TYPES.get(options["type"], pod.minor + 1) > pod.minor

    who, settings = pod.offenders(
        "seLinuxOptions", lambda options: has_bad_type(options) or "user" in options or "role" in options
    )
    if who:
        types = _distinct(options["type"] for options in settings if has_bad_type(options))
        faults = [_listed("type", types)] if types else []
        faults += (f"{key} may not be set" for key in ("user", "role") if any(key in options for options in settings))
        yield Violation("seLinuxOptions", f"{who} set forbidden securityContext.seLinuxOptions: {'; '.join(faults)}")


def _seccomp(pod: Inspected) -> Iterator[Violation]:
    if pod.minor >= 19:
        who, types = pod.offenders("seccompProfile.type", lambda type_: type_ not in _CONFINING)
        if who:
            detail = f"{who} must not set securityContext.seccompProfile.type to {_quoted(_distinct(types))}"
            yield Violation("seccompProfile", detail)
        return
    keys = ["seccomp.security.alpha.kubernetes.io/pod"]
    keys += (f"container.seccomp.security.alpha.kubernetes.io/{container['name']}" for container in pod.containers)
    profiles = {key: pod.annotations[key] for key in keys if key in pod.annotations}
    if annotations := _distinct(
        f"{key}={quote(value)}"
        for key, value in profiles.items()
        if value not in ("runtime/default", "docker/default") and not value.startswith("localhost/")
    ):
        yield Violation("seccompProfile", f"forbidden {_plural('annotation', annotations)} {', '.join(annotations)}")


def _sysctls(pod: Inspected) -> Iterator[Violation]:
    names = (sysctl["name"] for sysctl in dig(pod.spec, "securityContext", "sysctls", default=()))
    if unsafe := [name for name in names if _SYSCTLS.get(name, pod.minor + 1) > pod.minor]:
        yield Violation("forbidden sysctls", ", ".join(unsafe))


def _host_process(pod: Inspected) -> Iterator[Violation]:
    if who := pod.offenders("windowsOptions.hostProcess", bool).who:
        yield Violation("hostProcess", f"{who} must not set securityContext.windowsOptions.hostProcess=true")


_BASELINE = (
    _app_armor,
    _capabilities,
    _host_namespaces,
    _host_paths,
    _host_ports,
    _probed_hosts,
    _privileged,
    _proc_mount,
    _se_linux,
    _seccomp,
    _sysctls,
    _host_process,
)


def _privilege_escalation(pod: Inspected) -> Iterator[Violation]:
    setting = "securityContext", "allowPrivilegeEscalation"
    names = [container["name"] for container in pod.containers if dig(container, *setting) is not False]
    if names and not pod.is_windows:
        detail = f"{_listed('container', names)} must set securityContext.allowPrivilegeEscalation=false"
        yield Violation("allowPrivilegeEscalation != false", detail)


def _restricted_capabilities(pod: Inspected) -> Iterator[Violation]:
    setting = "securityContext", "capabilities", "drop"
    keeping = [container["name"] for container in pod.containers if "ALL" not in dig(container, *setting, default=())]
    faults = [f'{_listed("container", keeping)} must set securityContext.capabilities.drop=["ALL"]'] if keeping else []
    faults += _added_capabilities(pod, ("NET_BIND_SERVICE",))
    if faults and not pod.is_windows:
        yield Violation("unrestricted capabilities", "; ".join(faults))


def _volumes(pod: Inspected) -> Iterator[Violation]:
    if volumes := [volume for volume in pod.spec.get("volumes", ()) if _VOLUME_TYPES.isdisjoint(volume)]:
        types = _distinct(key for volume in volumes for key in volume if key != "name")
        detail = (
            f"{_users('volume', [volume['name'] for volume in volumes])} {_listed('restricted volume type', types)}"
        )
        yield Violation("restricted volume types", detail)


def _non_root(pod: Inspected) -> Iterator[Violation]:
    reason, setting = "runAsNonRoot != true", "securityContext.runAsNonRoot"
    if who := pod.offenders("runAsNonRoot", lambda value: not value).who:
        yield Violation(reason, f"{who} must not set {setting}=false")
    elif names := pod.lacking("runAsNonRoot"):
        yield Violation(reason, f"pod or {_listed('container', names)} must set {setting}=true")


def _root_user(pod: Inspected) -> Iterator[Violation]:
    if who := pod.offenders("runAsUser", lambda user: user == 0).who:
        yield Violation("runAsUser=0", f"{who} must not set runAsUser=0")


def _restricted_seccomp(pod: Inspected) -> Iterator[Violation]:
    if pod.is_windows:
        return
    if unconfined := list(_seccomp(pod)):
        yield from unconfined
    elif names := pod.lacking("seccompProfile"):
        wanted = 'securityContext.seccompProfile.type to "RuntimeDefault" or "Localhost"'
        yield Violation("seccompProfile", f"pod or {_listed('container', names)} must set {wanted}")


_Check = Callable[[Inspected], Iterator[Violation]]
# Each check is listed with the minor version that added it, and the baseline check that it replaces.
_RESTRICTED: tuple[tuple[_Check, int, _Check | None], ...] = (
    (_privilege_escalation, 8, None),
    (_restricted_capabilities, 22, _capabilities),
    (_volumes, 0, _host_paths),
    (_non_root, 0, None),
    (_root_user, 23, None),
    (_restricted_seccomp, 19, _seccomp),
)


def violations(level: str, minor: int, pod: Obj) -> list[tuple[str, str]]:
    """The reason and the detail of each violation, by a pod or a template, of a standard of Kubernetes 1.`minor`."""
    added = {check: replaced for check, since, replaced in _RESTRICTED if level == "restricted" and since <= minor}
    checks = [*(check for check in _BASELINE if check not in added.values()), *added]
    inspected = Inspected(dig(pod, "metadata", "annotations", default={}), pod["spec"], minor)
    return [violation for check in checks for violation in check(inspected)]
