"""What real containers need of this machine, and what to tell a user whose machine lacks it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from kubeling._oci.errors import PreflightError
from kubeling._oci.node import linux

# The package that has each program, in Debian and in Fedora, where that is not its name.
_PACKAGES = {"unshare": "util-linux", "nft": "nftables", "ip": "iproute2", "pasta": "passt"}
# A user's PATH often lacks the folders of administrators' programs.
_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_OLDEST_KERNEL = (5, 12)
# Each setting that forbids user namespaces, with the value that does so and one that allows them.
_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


def find_programs(names: Sequence[str]) -> dict[str, Path]:
    release, machine = os.uname()[2::2]
    if machine not in linux.SYS_KEYCTL:
        raise PreflightError(f"real containers run on {', '.join(linux.SYS_KEYCTL)}, and this is {machine}")
    if tuple(int(part) for part in release.partition("-")[0].split(".")[:2] if part.isdecimal()) < _OLDEST_KERNEL:
        raise PreflightError(f"real containers need Linux 5.12 or later, and this is {release}")
    search_path = os.pathsep.join((*filter(None, os.get_exec_path()), *_SYSTEM_FOLDERS))
    found = {name: shutil.which(name, path=search_path) for name in names}
    if missing := [name for name, path in found.items() if not path]:
        packages = " ".join(_PACKAGES.get(name, name) for name in missing)
        lacking = f"{' and '.join(missing)}, which {'is' if len(missing) == 1 else 'are'} not installed"
        raise PreflightError(f"real containers need {lacking}: run `sudo apt install {packages}`, or the like")
    return {name: Path(path).resolve() for name, path in found.items() if path}


def refusal(cause: str, settings: Path = Path("/proc/sys")) -> PreflightError:
    """Explains why the node's namespaces could not be made or used."""
    for name, forbidding, allowing in _SWITCHES:
        setting = settings / name.replace(".", "/")
        applies = os.geteuid() != 0 or name.startswith("user.")
        if applies and setting.exists() and setting.read_text().strip() == forbidding:
            return PreflightError(
                f"real containers need user namespaces, which this system forbids: run `sudo sysctl {name}={allowing}`,"
                " and put that setting in /etc/sysctl.d to keep it"
            )
    return PreflightError(
        f"real containers need user namespaces with mounts of their own, which failed here ({cause}). Inside a "
        "container, start that with --privileged, or with its seccomp, AppArmor and /proc restrictions off"
    )
