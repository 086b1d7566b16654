"""Reads the audit policy's file, and opens the audit log."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kubeling._apimachinery.text import quote
from kubeling._apiserver.audit.events import Auditor
from kubeling._apiserver.audit.log_file import AuditLogFile
from kubeling._apiserver.audit.options import AuditError, AuditOptions
from kubeling._apiserver.audit.policy import AuditPolicy, decode_policy
from kubeling._toolkit.errors import ManifestError
from kubeling._toolkit.manifests.text import documents_in
from kubeling._util.environment import Environment

_MAX_BYTES = 2**20


@contextlib.contextmanager
def open_auditor(options: AuditOptions, environment: Environment) -> Iterator[Auditor]:
    """Raises `AuditError`."""
    policy = _read_policy(options.policy_file)
    if options.log_path.resolve() == options.policy_file.resolve():
        raise AuditError(f"the audit log {options.log_path} is the policy's own file: give it another path")
    with contextlib.closing(AuditLogFile(options)) as file:
        yield Auditor(policy, file.write, environment)


def _read_policy(path: Path) -> AuditPolicy:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise AuditError(f"cannot read the audit policy {path}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise AuditError(f"{path}: an audit policy may have at most {_MAX_BYTES // 2**20} MiB")
    try:
        documents = [document for document in documents_in(content, str(path)) if document.value is not None]
    except ManifestError as error:
        raise AuditError(str(error)) from None
    if len(documents) != 1:
        raise AuditError(f"{path}: expected one audit policy, but found {len(documents) or 'no'} documents")
    for repeat in documents[0].repeated_keys:
        if not repeat.is_merged:
            raise AuditError(
                f'{path}:{repeat.line}: the key {quote(repeat.key)} is repeated: start each rule with "- "'
            )
    try:
        return decode_policy(documents[0].value)
    except ValueError as error:
        raise AuditError(f"{path}: {error}") from None
