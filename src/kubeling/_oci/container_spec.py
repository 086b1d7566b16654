"""A container's OCI configuration, but for its root and its volumes, which the node process adds. No I/O."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.runtime import ContainerConfigError
from kubeling._oci.node.ids import IdMap
from kubeling._oci.root_image import RootImage
from kubeling._oci.security_context import capabilities_of, seccomp_of, security_context, user_of

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MASKED = (
    *(f"/proc/{name}" for name in ("acpi", "asound", "interrupts", "kcore", "keys", "latency_stats", "sched_debug")),
    *("/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/firmware", "/sys/devices/virtual/powercap"),
)
_READ_ONLY = ("/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")
_INERT = ("nosuid", "noexec", "nodev")


def oci_config(container: ContainerConfig, image: RootImage, namespaces: Mapping[str, str | None], ids: IdMap) -> Obj:
    """`namespaces` has the path of each to join, by type, or None for a new one. Any other is the node's."""
    security = security_context(container)
    is_privileged = security.get("privileged", False)
    linux: Obj = {
        "namespaces": [{"type": kind, **({"path": path} if path else {})} for kind, path in namespaces.items()]
    }
    linux["namespaces"].append({"type": "mount"})
    if not is_privileged and security.get("procMount") != "Unmasked":
        linux |= {"maskedPaths": _MASKED, "readonlyPaths": _READ_ONLY}
    if seccomp := seccomp_of(security):
        linux["seccomp"] = seccomp
    terminals = ["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", *([] if ids.is_single else ["gid=5"])]
    mounts: dict[str, tuple[str, Sequence[str]]] = {
        "/proc": ("proc", _INERT),
        "/dev": ("tmpfs", ("nosuid", "strictatime", "mode=755", "size=65536k")),
        "/dev/pts": ("devpts", terminals),
        "/dev/mqueue": ("mqueue", _INERT),
        "/sys": ("sysfs", (*_INERT, "rw" if is_privileged else "ro")),
        # Java, Go and others size themselves by the limits that they find here.
        **({"/sys/fs/cgroup": ("cgroup2", (*_INERT, "ro"))} if "cgroup" in namespaces else {}),
    }
    return {
        "ociVersion": "1.0.2",
        "root": {"readonly": security.get("readOnlyRootFilesystem", False)},
        "process": _process(container, image, ids),
        "mounts": [
            {"destination": path, "type": kind, "source": kind, "options": options}
            for path, (kind, options) in mounts.items()
        ],
        "linux": linux,
    }


def command_process(process: Obj, command: Sequence[str], has_terminal: bool) -> Obj:
    """The process of a command in a container, which is as the container's own in all else."""
    needs_term = has_terminal and not any(entry.startswith("TERM=") for entry in process["env"])
    env = [*process["env"], *(["TERM=xterm"] if needs_term else [])]
    return {**process, "args": list(command), "terminal": has_terminal, "env": env}


def stop_signal_of(image: RootImage) -> int:
    """A signal that the image names wrongly is taken for SIGTERM."""
    name = (image.config.stop_signal or "").upper().removeprefix("SIG")
    known = {member.name.removeprefix("SIG"): member.value for member in signal.Signals}
    known |= {f"RTMIN+{offset}": signal.SIGRTMIN + offset for offset in range(signal.SIGRTMAX - signal.SIGRTMIN + 1)}
    known |= {str(number): number for number in range(1, signal.SIGRTMAX + 1)}
    return known.get(name, signal.SIGTERM)


def _process(container: ContainerConfig, image: RootImage, ids: IdMap) -> Obj:
    config, spec, security = image.config, container.spec, security_context(container)
    user, command, arguments = user_of(container, image, ids), container.expanded("command"), container.expanded("args")
    if not command:
        entrypoint = [] if config.entrypoint == [""] else config.entrypoint or []
        command, arguments = entrypoint, arguments or config.cmd or []
    if not command and not arguments:
        raise ContainerConfigError("failed to generate spec: no command specified")
    variables = {"PATH": _DEFAULT_PATH, **({"TERM": "xterm"} if spec.get("tty") else {})}
    variables |= dict(entry.partition("=")[::2] for entry in config.env or ()) | container.environment()
    variables.setdefault("HOME", user.home)
    for name, value in (*variables.items(), *(("", word) for word in (*command, *arguments))):
        if "\0" in value or value.encode(errors="replace").decode() != value:
            holder = f"the variable {quote(name)}" if name else "the command"
            raise ContainerConfigError(f"{holder} holds a NUL, or bytes that are not UTF-8")
    capabilities = [f"CAP_{name}" for name in sorted(capabilities_of(security))]
    return {
        "args": [*command, *arguments],
        "env": [f"{name}={value}" for name, value in variables.items()],
        "cwd": "/" + (spec.get("workingDir") or config.working_dir or "").lstrip("/"),
        "terminal": spec.get("tty", False),
        "user": {"uid": user.uid, "gid": user.gid, "additionalGids": user.groups},
        "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        "noNewPrivileges": security.get("allowPrivilegeEscalation") is False,
    }
