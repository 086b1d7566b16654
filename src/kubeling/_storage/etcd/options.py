"""Where etcd is, and how to talk to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kubeling._apimachinery.text import quote


@dataclass(frozen=True, kw_only=True)
class EtcdOptions:
    """The values of the `--etcd` flags. Invalid ones raise `ValueError`."""

    endpoints: Sequence[str]
    prefix: str
    authority: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    # Zero turns compaction off.
    compaction_seconds: float = 0

    def __post_init__(self) -> None:
        if not self.endpoints:
            raise ValueError("--etcd names no URL")
        for url in self.endpoints:
            if not target_of(url)[1] and (self.authority or self.certificate):
                raise ValueError(f"{quote(url)} would not use the certificates that were given: it must be https://")
        if bool(self.certificate) != bool(self.key):
            raise ValueError("--etcd-certfile and --etcd-keyfile go together")
        if not (self.prefix.strip("/") and self.prefix.isprintable()):
            raise ValueError(f"{quote(self.prefix)} is not a prefix such as /kubeling")
        if self.compaction_seconds < 0:
            raise ValueError("--etcd-compaction-interval cannot be negative")

    def __str__(self) -> str:
        return f"{self.prefix} in etcd"


def target_of(url: str) -> tuple[str, bool]:
    """The host and port, and whether they speak TLS."""
    if "@" in url:
        raise ValueError("etcd's passwords are not supported: use a client certificate")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port and parts.path in ("", "/"):
            return parts.netloc, parts.scheme == "https"
    except ValueError:
        pass
    raise ValueError(f"{quote(url)} is not a URL such as https://HOST:2379")
