"""What the audit log is started with. The command line imports this module without loading the server."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct

from kubeling._apimachinery.errors import KubelingError


class AuditError(KubelingError):
    """The audit policy or the audit log cannot be used. The message names the file and the cause."""


class AuditOptions(Struct, frozen=True):
    """The values of kube-apiserver's `--audit-*` flags."""

    policy_file: Path
    # A dash stands for standard output.
    log_path: Path
    max_megabytes: int = 100
    # How many rotated files are kept, and for how many days. Zero sets no limit.
    max_backups: int = 10
    max_days: int = 0
