"""The name by which a user asks for a Service's port. The command line imports this module without the network."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from kubeling._apimachinery import names
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import quote


class PublishError(KubelingError, ValueError):
    """A Service that cannot be published as it was asked for."""


class ServicePortName(NamedTuple):
    """A Service, and one of its TCP ports: by number, by name, or with neither the first."""

    namespace: str
    name: str
    port: int | str = ""

    @staticmethod
    def parse(text: str) -> ServicePortName:
        namespace, _, rest = text.strip().partition("/")
        name, colon, port = rest.partition(":")
        if names.dns_label(namespace) or names.dns_label(name):
            raise PublishError(f"{quote(text)} does not name a Service: write NAMESPACE/NAME, or NAMESPACE/NAME:PORT")
        is_number = re.fullmatch("[0-9]{1,9}", port)
        if not 0 < int(port) < 65536 if is_number else colon and names.dns_label(port):
            raise PublishError(f"the port in {quote(text)} is neither a number from 1 to 65535 nor a port's name")
        return ServicePortName(namespace, name, int(port) if is_number else port)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}:{self.port}".removesuffix(":")


def published_ports(entries: Iterable[str]) -> dict[int, ServicePortName]:
    """Reads each `NAMESPACE/NAME[:PORT]=LOCAL_PORT`."""
    published: dict[int, ServicePortName] = {}
    for entry in entries:
        name, _, port = (part.strip() for part in entry.partition("="))
        if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
            raise PublishError(f"{quote(entry)} does not end in a local port: write one like default/web:80=8080")
        service = ServicePortName.parse(name)
        if published.setdefault(int(port), service) != service:
            raise PublishError(f"two Services are published on port {int(port)}")
    return published
