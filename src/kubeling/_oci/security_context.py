"""Who a container runs as, and what it may do. No I/O."""

from __future__ import annotations

import errno
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.runtime import ContainerConfigError
from kubeling._kubelet.pod_state import describe
from kubeling._oci.node.ids import IdMap
from kubeling._oci.root_image import RootImage

_DEFAULT_CAPABILITIES = frozenset(
    (
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "NET_RAW"),
        *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    )
)
_ALL_CAPABILITIES = _DEFAULT_CAPABILITIES.union(
    ("AUDIT_CONTROL", "AUDIT_READ", "BLOCK_SUSPEND", "BPF", "CHECKPOINT_RESTORE", "DAC_READ_SEARCH", "IPC_LOCK"),
    ("IPC_OWNER", "LEASE", "LINUX_IMMUTABLE", "MAC_ADMIN", "MAC_OVERRIDE", "NET_ADMIN", "NET_BROADCAST", "PERFMON"),
    ("SYSLOG", "SYS_ADMIN", "SYS_BOOT", "SYS_MODULE", "SYS_NICE", "SYS_PACCT", "SYS_PTRACE", "SYS_RAWIO"),
    ("SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "WAKE_ALARM"),
)
# What the seccomp profile RuntimeDefault refuses, by the capability that allows it. No capability is named "".
_REFUSED_CALLS = {
    "": "add_key keyctl request_key userfaultfd io_uring_setup io_uring_enter io_uring_register kexec_load swapon",
    "SYS_ADMIN": "bpf fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree perf_event_open "
    "pivot_root quotactl setdomainname sethostname setns umount2 unshare",
    "DAC_READ_SEARCH": "open_by_handle_at",
    "SYS_CHROOT": "chroot",
    "SYS_PTRACE": "kcmp pidfd_getfd",
}
_CLONE_NEWUSER = 0x10000000


class ContainerUser(NamedTuple):
    """The ids of a container's processes, and their home folder."""

    uid: int
    gid: int
    groups: list[int]
    home: str


def security_context(container: ContainerConfig) -> Obj:
    """The container's own, over its pod's."""
    return {**container.pod["spec"].get("securityContext", {}), **container.spec.get("securityContext", {})}


def user_of(container: ContainerConfig, image: RootImage, ids: IdMap) -> ContainerUser:
    security = security_context(container)
    user, _, group = str(security.get("runAsUser", image.config.user or "")).partition(":")
    if security.get("runAsNonRoot") and "runAsUser" not in security:
        _require_non_root(container, user)
    accounts, groups = _entries(image.passwd, numbers=slice(2, 4)), _entries(image.group, numbers=slice(2, 3))
    account = _find(accounts, user or "0", "users") or ["", "", user or "0", "0"]
    group = str(security.get("runAsGroup", group or account[3]))
    gid = int((_find(groups, group, "groups") or ["", "", group])[2])
    asked = {gid, *security.get("supplementalGroups", ()), *([security["fsGroup"]] if "fsGroup" in security else [])}
    if problem := id_problem(ids, users=[int(account[2])], groups=sorted(asked)):
        raise ContainerConfigError(problem)
    if account[0] and security.get("supplementalGroupsPolicy") != "Strict":
        memberships = (int(entry[2]) for entry in groups if account[0] in "".join(entry[3:4]).split(","))
        asked.update(number for number in memberships if number < ids.group_count)
    # With one id, no process may set its groups at all.
    return ContainerUser(int(account[2]), gid, [] if ids.is_single else sorted(asked), "".join(account[5:6]) or "/")


def id_problem(ids: IdMap, *, users: list[int], groups: list[int]) -> str:
    """Why the node cannot use one of these ids, if it cannot."""
    for kind, wanted, count in (("user", users, ids.user_count), ("group", groups, ids.group_count)):
        if beyond := [number for number in wanted if number >= count]:
            if ids.is_single:
                return f"the {kind} {beyond[0]} cannot be used, since containers here have only the id 0: {ids.advice}"
            return f"the {kind} {beyond[0]} cannot be used, since containers here have only the ids up to {count - 1}"
    return ""


def capabilities_of(security: Obj) -> frozenset[str]:
    if security.get("privileged"):
        return _ALL_CAPABILITIES
    added, dropped = (
        {name.upper() for name in security.get("capabilities", {}).get(key, ())} for key in ("add", "drop")
    )
    base = frozenset() if "ALL" in dropped else _ALL_CAPABILITIES if "ALL" in added else _DEFAULT_CAPABILITIES
    return (base | (_ALL_CAPABILITIES & added)) - dropped


def seccomp_of(security: Obj) -> Obj | None:
    kind = security.get("seccompProfile", {}).get("type", "Unconfined")
    if security.get("privileged") or kind == "Unconfined":
        return None
    if kind == "Localhost":
        raise ContainerConfigError("a seccomp profile of the type Localhost is not supported: use RuntimeDefault")
    capabilities = capabilities_of(security)
    names = [name for needed, names in _REFUSED_CALLS.items() if needed not in capabilities for name in names.split()]
    rules: list[Obj] = [{"names": names, "action": "SCMP_ACT_ERRNO"}]
    if "SYS_ADMIN" not in capabilities:
        new_user = {"index": 0, "value": _CLONE_NEWUSER, "valueTwo": _CLONE_NEWUSER, "op": "SCMP_CMP_MASKED_EQ"}
        rules.append({"names": ["clone"], "action": "SCMP_ACT_ERRNO", "args": [new_user]})
        # A filter cannot see this call's flags. With this error, C libraries use `clone`.
        rules.append({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS})
    return {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}


def _require_non_root(container: ContainerConfig, user: str) -> None:
    where = f"(pod: {quote(describe(container.pod))}, container: {container.name})"
    if user and not _is_number(user):
        cause = f"image has non-numeric user ({user}), cannot verify user is non-root"
        raise ContainerConfigError(f"container has runAsNonRoot and {cause} {where}")
    if not int(user or 0):
        raise ContainerConfigError(f"container has runAsNonRoot and image will run as root {where}")


def _entries(text: str, *, numbers: slice) -> list[list[str]]:
    entries = (line.strip().split(":") for line in text.splitlines())
    return [entry for entry in entries if len(entry) >= numbers.stop and all(map(_is_number, entry[numbers]))]


def _find(entries: list[list[str]], wanted: str, kind: str) -> list[str] | None:
    """A number needs no entry, and a name does."""
    if _is_number(wanted):
        return next((entry for entry in entries if int(entry[2]) == int(wanted)), None)
    if not (found := next((entry for entry in entries if entry[0] == wanted), None)):
        raise ContainerConfigError(f"no {kind} found: the image has none named {quote(wanted)}")
    return found


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10
