"""How the Services behind webhooks and APIServices are reached. Their addresses are never dialled on this machine."""

from __future__ import annotations

import re
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from kubeling._apimachinery import names
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import SERVICES
from kubeling._apimachinery.text import quote
from kubeling._helpers.apiservice import IGNORE

if TYPE_CHECKING:
    from kubeling._apiserver.registry.lister import StoreLister

# Connects to a pod behind a Service, given its namespace, name and port. Raises `OSError`.
ServiceDialer = Callable[[str, str, int], Awaitable[socket.socket]]


class ServiceMapError(KubelingError, ValueError):
    """A Service's name, or the URL given for it, is malformed."""


class ServiceResolver:
    """The URLs that the user gave for Services, by NAMESPACE/NAME (`webhook.ServiceResolver`)."""

    def __init__(
        self,
        urls: Mapping[str, str],
        default: str = "",
        dial: ServiceDialer | None = None,
        *,
        from_python: bool = False,
    ) -> None:
        """`dial` reaches the Services that have no URL, in a cluster whose containers really run."""
        self._urls, self._default, self.dial, self.from_python = urls, default, dial, from_python

    def resolve(self, service: Obj) -> str:
        """The URL of a ServiceReference, or `IGNORE`, or "" if the user gave neither."""
        return self._urls.get(f"{service.get('namespace')}/{service.get('name')}", self._default)


def loopback_name_of(service: Obj, lister: StoreLister) -> str:
    """The ExternalName of a ServiceReference's Service if that is this machine's loopback, or else an empty string."""
    name: str = dig(lister.find(SERVICES, service["namespace"], service["name"]), "spec", "externalName", default="")
    return name if name in ("localhost", "127.0.0.1") else ""


def check_services(services: Mapping[str, str]) -> None:
    for service, url in services.items():
        namespace, _, name = str(service).partition("/")
        if names.dns_label(namespace) or names.dns_label(name):
            raise ServiceMapError(f"{quote(str(service))} does not name a Service: write NAMESPACE/NAME")
        # The URL is not repeated, since it may hold a password.
        if url != IGNORE and (problem := _url_problem(url)):
            advice = 'write one like https://127.0.0.1:9443, or "ignore"'
            raise ServiceMapError(f"the URL for {service} {problem}: {advice}")


def _url_problem(url: object) -> str:
    if not isinstance(url, str) or not url.startswith(("http://", "https://")):
        return "does not start with https:// or http://"
    if re.search(r"[^!-~]", url):
        return "has a space, or a character that is not printable ASCII"
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        return "has no valid host and port"
    return "has a user, a query or a fragment" if "@" in parts.netloc or re.search("[?#]", url) else ""
