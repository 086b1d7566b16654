"""unshare --mount python become_user.py ID FIRST_SUBORDINATE_ID COMMAND…

Runs a command as a user who exists in this mount namespace alone, and who can reach this Python wherever it is.
"""

import os
import stat
import sys
import tempfile
from pathlib import Path

import kubeling
from kubeling._oci.node import linux


def main(user, first_subordinate, command):
    assert Path("/proc/self/ns/mnt").readlink() != Path(f"/proc/{os.getppid()}/ns/mnt").readlink()
    lines = {
        "passwd": f"{Path('/etc/passwd').read_text()}tester:x:{user}:{user}::{os.environ['HOME']}:/bin/sh\n",
        "subuid": f"tester:{first_subordinate}:65536\n",
        "subgid": f"tester:{first_subordinate}:65536\n",
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in lines.items():
            Path(folder, name).write_text(text)
            Path(folder, name).chmod(0o644)
            linux.mount(Path(folder, name), f"/etc/{name}", flags=linux.MS_BIND)
    open_the_way(map(Path, (sys.prefix, sys.base_prefix, Path(kubeling.__file__).parents[1])))
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    os.execv(command[0], command)


def open_the_way(paths):
    """Covers each folder that only its owner can enter, such as /root, with one that has just these paths."""
    closed = {path: parent for path in paths for parent in path.parents if not parent.stat().st_mode & stat.S_IXOTH}
    copies = {path: linux.copy_mount(path, read_only=True) for path in sorted(closed)}
    for folder in sorted(set(closed.values()), reverse=True):
        linux.mount("tmpfs", folder, "tmpfs", options="mode=755")
    for path, copy in copies.items():
        linux.attach(copy, path)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
