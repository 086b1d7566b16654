"""The baseline standard, which forbids the known ways for a pod to take over its node."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.pod_security.inspection import (
    Inspected,
    Violation,
    distinct,
    listed,
    merged,
    plural,
    quoted,
    users,
)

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


def _app_armor(pod: Inspected) -> Iterator[Violation]:
    who, types = pod.offenders("appArmorProfile.type", lambda type_: type_ not in _CONFINING)
    annotations = sorted(
        f"{key}={quote(value)}"
        for key, value in pod.annotations.items()
        if key.startswith("container.apparmor.security.beta.kubernetes.io/")
        and not (value in ("", "runtime/default") or value.startswith("localhost/"))
    )
    if values := distinct(types) + annotations:
        who = " and ".join(filter(None, (who, plural("annotation", annotations) if annotations else "")))
        detail = f"{who} must not set AppArmor profile type to {quoted(values)}"
        yield Violation(plural("forbidden AppArmor profile", values), detail)


def added_capabilities(pod: Inspected, allowed: Collection[str]) -> Iterator[str]:
    def beyond(container: Obj) -> Iterator[str]:
        added = dig(container, "securityContext", "capabilities", "add", default=())
        return (name for name in added if name not in allowed)

    if by_container := pod.containers_with(beyond):
        added = quoted(distinct(merged(by_container)))
        yield f"{listed('container', by_container)} must not include {added} in securityContext.capabilities.add"


def capabilities(pod: Inspected) -> Iterator[Violation]:
    return (Violation("non-default capabilities", detail) for detail in added_capabilities(pod, _CAPABILITIES))


def _host_namespaces(pod: Inspected) -> Iterator[Violation]:
    if shared := [f"{key}=true" for key in ("hostNetwork", "hostPID", "hostIPC") if pod.spec.get(key)]:
        yield Violation("host namespaces", ", ".join(shared))


def host_paths(pod: Inspected) -> Iterator[Violation]:
    if names := [volume["name"] for volume in pod.spec.get("volumes", ()) if "hostPath" in volume]:
        yield Violation("hostPath volumes", listed("volume", names))


def _host_ports(pod: Inspected) -> Iterator[Violation]:
    by_container = pod.containers_with(
        lambda container: (port["hostPort"] for port in container.get("ports", ()) if "hostPort" in port)
    )
    if ports := distinct(merged(by_container)):
        yield Violation(
            "hostPort", f"{users('container', by_container)} {plural('hostPort', ports)} {', '.join(ports)}"
        )


def _probed_hosts(pod: Inspected) -> Iterator[Violation]:
    def hosts_of(container: Obj) -> Iterator[str]:
        for handler in filter(None, (dig(container, *path.split(".")) for path in _HANDLERS)):
            yield from filter(None, (dig(handler, action, "host") for action in ("httpGet", "tcpSocket")))

    if pod.minor >= 34 and (by_container := pod.containers_with(hosts_of)):
        hosts = listed("probe or lifecycle host", distinct(merged(by_container)))
        yield Violation("probe or lifecycle host", f"{users('container', sorted(by_container))} {hosts}")


def _privileged(pod: Inspected) -> Iterator[Violation]:
    if who := pod.offenders("privileged", bool).who:
        yield Violation("privileged", f"{who} must not set securityContext.privileged=true")


def _proc_mount(pod: Inspected) -> Iterator[Violation]:
    who, types = pod.offenders("procMount", lambda type_: type_ != "Default")
    if who:
        yield Violation("procMount", f"{who} must not set securityContext.procMount to {quoted(distinct(types))}")


def _se_linux(pod: Inspected) -> Iterator[Violation]:
    def has_bad_type(options: Obj) -> bool:
        return "type" in options and _SELINUX_TYPES.get(options["type"], pod.minor + 1) > pod.minor

    who, settings = pod.offenders(
        "seLinuxOptions", lambda options: has_bad_type(options) or "user" in options or "role" in options
    )
    if who:
        types = distinct(options["type"] for options in settings if has_bad_type(options))
        faults = [listed("type", types)] if types else []
        faults += (f"{key} may not be set" for key in ("user", "role") if any(key in options for options in settings))
        yield Violation("seLinuxOptions", f"{who} set forbidden securityContext.seLinuxOptions: {'; '.join(faults)}")


def seccomp(pod: Inspected) -> Iterator[Violation]:
    if pod.minor >= 19:
        who, types = pod.offenders("seccompProfile.type", lambda type_: type_ not in _CONFINING)
        if who:
            detail = f"{who} must not set securityContext.seccompProfile.type to {quoted(distinct(types))}"
            yield Violation("seccompProfile", detail)
        return
    keys = ["seccomp.security.alpha.kubernetes.io/pod"]
    keys += (f"container.seccomp.security.alpha.kubernetes.io/{container['name']}" for container in pod.containers)
    profiles = {key: pod.annotations[key] for key in keys if key in pod.annotations}
    if annotations := distinct(
        f"{key}={quote(value)}"
        for key, value in profiles.items()
        if value not in ("runtime/default", "docker/default") and not value.startswith("localhost/")
    ):
        yield Violation("seccompProfile", f"forbidden {plural('annotation', annotations)} {', '.join(annotations)}")


def _sysctls(pod: Inspected) -> Iterator[Violation]:
    names = (sysctl["name"] for sysctl in dig(pod.spec, "securityContext", "sysctls", default=()))
    if unsafe := [name for name in names if _SYSCTLS.get(name, pod.minor + 1) > pod.minor]:
        yield Violation("forbidden sysctls", ", ".join(unsafe))


def _host_process(pod: Inspected) -> Iterator[Violation]:
    if who := pod.offenders("windowsOptions.hostProcess", bool).who:
        yield Violation("hostProcess", f"{who} must not set securityContext.windowsOptions.hostProcess=true")


CHECKS = (
    _app_armor,
    capabilities,
    _host_namespaces,
    host_paths,
    _host_ports,
    _probed_hosts,
    _privileged,
    _proc_mount,
    _se_linux,
    seccomp,
    _sysctls,
    _host_process,
)
