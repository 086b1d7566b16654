"""Validates a webhook's `clientConfig` and its review versions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, formatted, holds, non_empty

_FORM = "; desired format: https://host[/path]"


def _syntax_problem(url: str) -> str:
    address, _, fragment = url.partition("#")
    if re.search(r"[\x00-\x1f\x7f]", address):
        return "net/url: invalid control character in URL"
    address = address.partition("?")[0]
    if address.startswith(":"):
        return "missing protocol scheme"
    if re.match("[^/]*:", address) and not re.match("[A-Za-z][-+.A-Za-z0-9]*:", address):
        return "first path segment in URL cannot contain colon"
    if host := re.match("(?:[^/:]+:)?//(?:[^/]*@)?([^/]*)", address):
        if host[1].startswith("[") and "]" not in host[1]:
            return "missing ']' in host"
        if port := re.search(r":(?![0-9]*$)[^:\]]*$", host[1]):
            return f"invalid port {quote(port[0])} after host"
        if character := re.search(r"[ \\^`{|}]", host[1]):
            return f"invalid character {quote(character[0])} in host name"
    escape = re.search("%(?![0-9A-Fa-f]{2})[^#]{0,2}", f"{address}#{fragment}")
    return f"invalid URL escape {quote(escape[0])}" if escape else ""


def _url(url: str, at: Path) -> Iterator[FieldError]:
    try:
        if problem := _syntax_problem(url):
            raise ValueError(problem)
        # Python would skip a leading space.
        parts = urlsplit(re.sub("^ ", "%20", url))
    except ValueError as error:
        yield Required(at, f"url must be a valid URL: parse {quote(url)}: {error}{_FORM}")
        return
    user, has_user, host = parts.netloc.rpartition("@")
    if parts.scheme != "https":
        yield Invalid(at, parts.scheme, f"'https' is the only allowed URL scheme{_FORM}")
    if not host:
        yield Invalid(at, host, f"host must be specified{_FORM}")
    if has_user:
        yield Invalid(at, user, "user information is not permitted in the URL")
    if parts.fragment:
        yield Invalid(at, unquote(parts.fragment), "fragments are not permitted in the URL")
    if parts.query:
        yield Invalid(at, parts.query, "query parameters are not permitted in the URL")


def _path(path: str, at: Path) -> Iterator[FieldError]:
    if path in ("", "/"):
        return
    if not path.startswith("/"):
        yield Invalid(at, path, "must start with a '/'")
    for index, segment in enumerate(path[1:].removesuffix("/").split("/")):
        if segment:
            yield from (Invalid(at, path, f"segment[{index}]: {problem}") for problem in names.dns_subdomain(segment))
        else:
            yield Invalid(at, path, f"segment[{index}] may not be empty")


service_port = holds(lambda port: 0 < port < 65536, "port is not valid: must be between 1 and 65535, inclusive")


def _service_named(service: Obj, at: Path) -> Iterator[FieldError]:
    # Kubernetes reports a missing namespace at `name`, and a missing name at `namespace`.
    for blamed, absent in (("name", "namespace"), ("namespace", "name")):
        if not service.get(absent):
            yield Required(at / blamed)


_destination = all_of(
    FieldValidator("url", _url),
    FieldValidator("service", _service_named, FieldValidator("port", service_port), FieldValidator("path", _path)),
)


def client_config(config: Obj, at: Path) -> Iterator[FieldError]:
    if ("url" in config) == ("service" in config):
        yield Required(at, "exactly one of url or service is required")
    else:
        yield from _destination(config, at)


def review_versions(if_none: str) -> Validator:
    return non_empty(_version_errors, detail=if_none)


def _version_errors(versions: list[str], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, version in enumerate(versions):
        if version in seen:
            yield Invalid(at / index, version, "duplicate version")
        else:
            yield from formatted(names.dns_1035_label)(version, at / index)
        seen.add(version)
    if not seen & {"v1", "v1beta1"}:
        yield Invalid(at, versions, "must include at least one of v1, v1beta1")
