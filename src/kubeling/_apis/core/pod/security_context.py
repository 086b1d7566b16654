"""Validates the security contexts of a pod and its containers, and the fields that `spec.os` forbids."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.text import show
from kubeling._apis.core.pod.helpers import every_container
from kubeling._apis.validation.fields import FieldValidator, all_of, between, each, formatted, one_of, required
from kubeling._apis.validation.formats import at_most_bytes, descending_path, dns_subdomain
from kubeling._apis.validation.go_format import printed

unix_id = between(0, 2**31 - 1)
_PROFILE_TYPES = ("Localhost", "RuntimeDefault", "Unconfined")
_SYSCTL = r"^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$"
_IPC_SYSCTL = re.compile(r"kernel\.(sem|shm|shm(all|max|mni|_rmid_forced)|msg|msg(max|mnb|mni))|fs\.mqueue\..*")
_PROFILE = {"Type": "", "LocalhostProfile": None}
_CONTEXT = {
    "Capabilities": {"Add": None, "Drop": None},
    "Privileged": None,
    "SELinuxOptions": dict.fromkeys(("User", "Role", "Type", "Level"), ""),
    "WindowsOptions": dict.fromkeys(("GMSACredentialSpecName", "GMSACredentialSpec", "RunAsUserName", "HostProcess")),
    **dict.fromkeys(("RunAsUser", "RunAsGroup", "RunAsNonRoot", "ReadOnlyRootFilesystem")),
    **dict.fromkeys(("AllowPrivilegeEscalation", "ProcMount")),
    "SeccompProfile": _PROFILE,
    "AppArmorProfile": _PROFILE,
}


def _seccomp_location(profile: Obj, at: Path) -> Iterator[FieldError]:
    name, at = profile.get("localhostProfile"), at / "localhostProfile"
    if profile["type"] != "Localhost":
        if name is not None:
            yield Invalid(at, printed(profile, _PROFILE), "can only be set when seccomp type is Localhost")
    elif name is None:
        yield Required(at, "must be set when seccomp type is Localhost")
    else:
        yield from descending_path(name, at)


def _app_armor(profile: Obj, at: Path) -> Iterator[FieldError]:
    type_, name, here = profile["type"], profile.get("localhostProfile"), at / "localhostProfile"
    if not type_:
        yield Required(at / "type", "type is required when appArmorProfile is set")
    elif type_ not in _PROFILE_TYPES:
        yield NotSupported(at / "type", type_, _PROFILE_TYPES)
    elif type_ != "Localhost":
        if name is not None:
            yield Invalid(here, name, "can only be set when AppArmor type is Localhost")
    elif not name:
        yield Required(here, "must be set when AppArmor type is Localhost")
    else:
        if name != name.strip():
            yield Invalid(here, name, "must not be padded with whitespace")
        yield from at_most_bytes(4095)(name, here)


def _credential_spec_problems(text: str) -> list[str]:
    if len(text.encode()) > 64 * 1024:
        return ["gmsaCredentialSpec size must be under 64 KiB"]
    return [] if text else ["gmsaCredentialSpec cannot be an empty string"]


_NET_BIOS = r'^[^\\/:\*\?"<>|\.][^\\/:\*\?"<>|]{0,14}$'
_DNS_DOMAIN = r"^[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?(?:\.[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?)*$"
_NOT_IN_USER = r'"/\:;|=,+*?<>@[]'


def _user_name_problems(name: str) -> list[str]:
    if not name:
        return ["runAsUserName cannot be an empty string"]
    if re.search(r"[\x00-\x1f\x7f]", name):
        return ["runAsUserName cannot contain control characters"]
    domain, slash, user = name.rpartition("\\")
    if "\\" in domain:
        return ["runAsUserName cannot contain more than one backslash"]
    is_domain = not slash or re.fullmatch(_NET_BIOS, domain) or re.fullmatch(_DNS_DOMAIN, domain)
    faults = (
        (len(domain.encode()) >= 256, "Domain length must be under 256 characters"),
        (not is_domain, "Domain doesn't match the NetBios nor the DNS format"),
        (not user, "User cannot be empty"),
        (len(user.encode()) > 104, "User length must not be longer than 104 characters"),
        (user and not user.strip(". "), "User cannot contain only periods or spaces"),
        (set(user) & set(_NOT_IN_USER), f"User cannot contain the following characters: {_NOT_IN_USER}"),
    )
    return [f"runAsUserName's {problem}" for found, problem in faults if found]


_profiles = (
    FieldValidator(
        "seccompProfile",
        FieldValidator(
            "type", required.because("type is required when seccompProfile is set"), one_of(*_PROFILE_TYPES)
        ),
        _seccomp_location,
    ),
    FieldValidator(
        "windowsOptions",
        FieldValidator("gmsaCredentialSpecName", dns_subdomain),
        FieldValidator("gmsaCredentialSpec", formatted(_credential_spec_problems)),
        FieldValidator("runAsUserName", formatted(_user_name_problems)),
    ),
    FieldValidator("appArmorProfile", _app_armor),
)


def _escalation(context: Obj, at: Path) -> Iterator[FieldError]:
    if context.get("allowPrivilegeEscalation") is False:
        conflict = "cannot set `allowPrivilegeEscalation` to false and"
        if context.get("privileged"):
            yield Invalid(at, printed(context, _CONTEXT), f"{conflict} `privileged` to true")
        for _ in range(dig(context, "capabilities", "add", default=[]).count("CAP_SYS_ADMIN")):
            yield Invalid(at, printed(context, _CONTEXT), f"{conflict} `capabilities.Add` CAP_SYS_ADMIN")


_container_context = all_of(
    FieldValidator("runAsUser", unix_id),
    FieldValidator("runAsGroup", unix_id),
    FieldValidator("procMount", one_of("Default", "Unmasked")),
    _escalation,
    *_profiles,
)


def container_context(context: Obj, at: Path, spec: Obj) -> Iterator[FieldError]:
    yield from _container_context(context, at)
    if context.get("procMount") == "Unmasked" and spec.get("hostUsers", True):
        yield Invalid(at / "procMount", "Unmasked", "`hostUsers` must be false to use `Unmasked`")


def _sysctls(sysctls: list[Obj], at: Path, spec: Obj) -> Iterator[FieldError]:
    seen = set()
    for index, sysctl in enumerate(sysctls):
        name, here = sysctl["name"], at / index / "name"
        if not name:
            yield Required(here)
        elif len(name) > 253 or not re.fullmatch(_SYSCTL, name):
            yield Invalid(here, name, f"must have at most 253 characters and match regex {_SYSCTL}")
        elif name in seen:
            yield Duplicate(here, name)
        seen.add(name)
        dotted = name.translate(str.maketrans("./", "/.")) if re.match("[^./]*/", name) else name
        if "hostNetwork" in spec and dotted.startswith("net."):
            yield Invalid(here, name, "may not be specified when 'hostNetwork' is true")
        elif "hostIPC" in spec and _IPC_SYSCTL.fullmatch(dotted):
            yield Invalid(here, name, "may not be specified when 'hostIPC' is true")


_pod_context = all_of(
    FieldValidator("fsGroup", unix_id),
    FieldValidator("runAsUser", unix_id),
    FieldValidator("runAsGroup", unix_id),
    FieldValidator("supplementalGroups", each(unix_id)),
    FieldValidator("fsGroupChangePolicy", one_of("Always", "OnRootMismatch")),
    *_profiles,
    FieldValidator("supplementalGroupsPolicy", one_of("Merge", "Strict")),
    FieldValidator("seLinuxChangePolicy", one_of("Recursive")),
)


def pod_context(spec: Obj, at: Path) -> Iterator[FieldError]:
    if context := spec["securityContext"]:
        yield from _pod_context(context, at / "securityContext")
        yield from _sysctls(context.get("sysctls", []), at / "securityContext" / "sysctls", spec)
    if spec.get("shareProcessNamespace") and "hostPID" in spec:
        detail = "ShareProcessNamespace and HostPID cannot both be enabled"
        yield Invalid(at / "securityContext" / "shareProcessNamespace", True, detail)


def host_processes(spec: Obj, at: Path) -> Iterator[FieldError]:
    path = ("securityContext", "windowsOptions", "hostProcess")
    of_pod, chosen = dig(spec, *path), []
    for container, here in every_container(spec, at):
        own = dig(container, *path)
        if None not in (own, of_pod) and own != of_pod:
            detail = f"pod hostProcess value must be identical if both are specified, was {show(of_pod)}"
            yield Invalid(here / ".".join(path), own, detail)
        chosen.append(of_pod if own is None else own)
    if any(chosen):
        if not all(chosen):
            detail = "If pod contains any hostProcess containers then all containers must be HostProcess containers"
            yield Invalid(at, "", detail)
        if "hostNetwork" not in spec:
            detail = "hostNetwork must be true if pod contains any hostProcess containers"
            yield Invalid(at / "hostNetwork", False, detail)


def user_namespace(spec: Obj, at: Path) -> Iterator[FieldError]:
    if spec.get("hostUsers", True):
        return
    for key, shown in (("hostNetwork", "hostNetwork"), ("hostPID", "HostPID"), ("hostIPC", "HostIPC")):
        if key in spec:
            yield Forbidden(at / shown, "when `hostUsers` is false")
    for container, here in every_container(spec, at):
        if "volumeDevices" in container:
            yield Forbidden(here / "volumeDevices", "when `hostUsers` is false")


def _in_context(*fields: str) -> tuple[str, ...]:
    return tuple(f"securityContext.{field}" for field in fields)


_LINUX_POD = (
    *_in_context("appArmorProfile", "seLinuxOptions"),
    *("hostUsers", "hostPID", "hostIPC"),
    *_in_context("seccompProfile", "fsGroup", "fsGroupChangePolicy", "sysctls"),
    "shareProcessNamespace",
    *_in_context("runAsUser", "runAsGroup", "supplementalGroups", "supplementalGroupsPolicy", "seLinuxChangePolicy"),
)
_LINUX_CONTAINER = _in_context(
    *("appArmorProfile", "seLinuxOptions", "seccompProfile", "capabilities", "readOnlyRootFilesystem"),
    *("privileged", "allowPrivilegeEscalation", "procMount", "runAsUser", "runAsGroup"),
)
_WINDOWS = _in_context("windowsOptions")
# By operating system: the fields that a pod may not have, those that a container may not, and the reason.
_FORBIDDEN_BY_OS = {
    "linux": (_WINDOWS, _WINDOWS, "windows options cannot be set for a linux pod"),
    "windows": (_LINUX_POD, _LINUX_CONTAINER, "cannot be set for a windows pod"),
}


def operating_system(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "os" not in spec:
        return
    if (name := spec["os"]["name"]) not in _FORBIDDEN_BY_OS:
        yield NotSupported(at / "os", name, _FORBIDDEN_BY_OS) if name else Required(at / "os" / "name")
        return
    of_pod, of_container, detail = _FORBIDDEN_BY_OS[name]
    for holder, here in ((spec, at), *every_container(spec, at)):
        for path in of_pod if holder is spec else of_container:
            if dig(holder, *path.split(".")) is not None:
                yield Forbidden(here / path, detail)
