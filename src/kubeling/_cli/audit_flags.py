"""The flags of the audit log, which have kube-apiserver's names."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, cast

import click

from kubeling._apiserver.audit.options import AuditOptions
from kubeling._cli.parameters import PATH, F, WholeNumber

_DEFAULTS = AuditOptions(Path(), Path())
_MOST_DAYS = 36500


def audit_flags(command: F) -> F:
    """The command gets these flags as one argument, `audit`."""
    file = functools.partial(click.option, type=PATH, metavar="FILE")
    number = functools.partial(click.option, metavar="N", show_default=True)

    @file("--audit-policy-file", help="A Kubernetes audit policy, which says what goes to the audit log.")
    @file("--audit-log-path", help="The audit log, or - for standard output.")
    @number(
        "--audit-log-maxsize",
        type=WholeNumber(0),
        default=_DEFAULTS.max_megabytes,
        help="The megabytes at which it is rotated.",
    )
    @number(
        "--audit-log-maxbackup",
        type=WholeNumber(0),
        default=_DEFAULTS.max_backups,
        help="How many rotated files to keep, or 0 for all.",
    )
    @number(
        "--audit-log-maxage",
        type=WholeNumber(0, _MOST_DAYS),
        default=_DEFAULTS.max_days,
        help="For how many days to keep them, or 0 for ever.",
    )
    @functools.wraps(command)
    def with_audit(*, audit_policy_file: Path | None, audit_log_path: Path | None, **rest: Any) -> Any:
        size, backups, days = (rest.pop(f"audit_log_max{name}") for name in ("size", "backup", "age"))
        if audit_policy_file and audit_log_path:
            # As for kube-apiserver, a size of zero means the default.
            options = AuditOptions(audit_policy_file, audit_log_path, size or _DEFAULTS.max_megabytes, backups, days)
            return command(audit=options, **rest)
        if audit_policy_file or audit_log_path:
            raise click.UsageError("the audit log needs both --audit-policy-file and --audit-log-path")
        return command(audit=None, **rest)

    return cast(F, with_audit)
