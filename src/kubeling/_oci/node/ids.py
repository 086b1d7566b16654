"""Which of the machine's user and group ids the node's ids stand for."""

from __future__ import annotations

import contextlib
import os
import pwd
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from kubeling._apimachinery.errors import KubelingError

# Root's containers use ids above those of users, of subordinate ranges and of systemd's containers. The range is
# fixed, since the files of images and claims keep their owners from one run to the next.
_ROOT_FIRST, _ROOT_COUNT = 0x7000_0000, 1 << 27


class IdRange(NamedTuple):
    """One line of a user namespace's id map."""

    inside: int
    outside: int
    size: int


class IdMap(NamedTuple):
    """The node's user and group ids. They begin at 0, and have no gaps."""

    users: tuple[IdRange, ...]
    groups: tuple[IdRange, ...]
    # If there is only one id, what the user can do to get more.
    advice: str = ""

    @property
    def is_single(self) -> bool:
        return self.user_count == 1

    @property
    def user_count(self) -> int:
        return sum(ids.size for ids in self.users)

    @property
    def group_count(self) -> int:
        return sum(ids.size for ids in self.groups)

    @property
    def root(self) -> tuple[int, int]:
        """The user and the group that the node's root is on this machine."""
        return self.users[0].outside, self.groups[0].outside

    @property
    def key(self) -> str:
        """A name for this map, for files whose owners depend on it."""
        return "-".join(f"{ids.outside}+{ids.size}" for ids in (*self.users, *self.groups))

    def make_folder(self, folder: Path) -> None:
        """Makes a folder that the node can write to, and that other users cannot enter."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.root[0] != os.geteuid():
            os.chown(folder, *self.root)

    def apply(self, pid: int) -> None:
        """Gives these ids to the user namespace of a process."""
        if self.is_single:
            Path(f"/proc/{pid}/setgroups").write_text("deny")
        for kind, ranges in (("uid", self.users), ("gid", self.groups)):
            if self.is_single or os.geteuid() == 0:
                Path(f"/proc/{pid}/{kind}_map").write_text("".join("{} {} {}\n".format(*ids) for ids in ranges))
                continue
            command = [f"new{kind}map", str(pid), *(str(number) for ids in ranges for number in ids)]
            if (result := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
                raise KubelingError(f"cannot use the ids that /etc/sub{kind} gives you: {result.stderr.strip()}")


def available_ids() -> IdMap:
    uid, gid = os.geteuid(), os.getegid()
    own = (IdRange(0, uid, 1),), (IdRange(0, gid, 1),)
    if uid == 0:
        users, groups = (_ids_for_root(Path(f"/proc/self/{kind}_map").read_text()) for kind in ("uid", "gid"))
        advice = "run Kubeling outside this user namespace, which has one id"
        return IdMap((users,), (groups,)) if users and groups else IdMap(*own, advice)
    name = str(uid)
    with contextlib.suppress(KeyError):
        name = pwd.getpwuid(uid).pw_name
    users, groups = (_subordinate_ids(Path(f"/etc/sub{kind}"), {name, str(uid)}) for kind in ("uid", "gid"))
    steps = []
    if not (shutil.which("newuidmap") and shutil.which("newgidmap")):
        steps.append("install newuidmap (the package uidmap, or shadow-utils)")
    if not (users and groups):
        steps.append(f"give the user {name} a range in /etc/subuid and /etc/subgid")
    if steps or not (users and groups):
        return IdMap(*own, ", and ".join(steps))
    return IdMap((*own[0], users), (*own[1], groups))


def _ids_for_root(own_map: str) -> IdRange | None:
    """Never root's own id. Where root is itself in a user namespace, the widest range that it has."""
    ranges = [IdRange(*map(int, line.split())) for line in own_map.splitlines()]
    if any(ids.inside <= _ROOT_FIRST <= ids.inside + ids.size - _ROOT_COUNT for ids in ranges):
        return IdRange(0, _ROOT_FIRST, _ROOT_COUNT)
    size, first = max((ids.size - (ids.inside == 0), ids.inside or 1) for ids in ranges)
    return IdRange(0, first, size) if size > 1 else None


def _subordinate_ids(path: Path, owners: set[str]) -> IdRange | None:
    with contextlib.suppress(OSError):
        for line in path.read_text(errors="replace").splitlines():
            match line.strip().split(":"):
                case [owner, first, size] if owner in owners and first.isdecimal() and size.isdecimal() and int(size):
                    return IdRange(1, int(first), int(size))
    return None
