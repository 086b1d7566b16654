"""Content negotiation: the encoding that a client accepts, and whether it wants tables or metadata for objects."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

import msgspec

from kubeling._apimachinery.errors import ApiError
from kubeling._apiserver.endpoints.request_body import YAML
from kubeling._apiserver.endpoints.request_info import is_true
from kubeling._apiserver.http.messages import JSON, HttpRequest, HttpResponse


class NegotiatedType(msgspec.Struct, frozen=True):
    """One clause of an Accept header that the server can satisfy (Kubernetes' `MediaTypeOptions`)."""

    media_type: str
    # The kind to answer with in place of the resource's own, and its apiVersion.
    kind: str
    api_version: str


@lru_cache(maxsize=64)
def _accepted_types(accept: str) -> tuple[NegotiatedType, ...]:
    """The accepted types that the server can encode, best first."""
    weighted: list[tuple[float, int, int, NegotiatedType]] = []
    for clause in accept.split(","):
        media_type, *rest = (part.strip() for part in clause.split(";"))
        parameters = {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in rest)}
        if media_type in (JSON, YAML, "application/*", "*/*", ""):
            try:
                weight = float(parameters.get("q", 1))
            except ValueError:
                weight = 0
            api_version = f"{parameters.get('g', '')}/{parameters.get('v', '')}"
            accepted = NegotiatedType(YAML if media_type == YAML else JSON, parameters.get("as", ""), api_version)
            weighted.append((-weight, media_type.count("*"), len(weighted), accepted))
    return tuple(accepted for *_, accepted in sorted(weighted))


def negotiate(request: HttpRequest, kinds: Collection[str], api_versions: Collection[str]) -> NegotiatedType:
    for accepted in _accepted_types(request.headers.accept):
        if not accepted.kind or (accepted.kind in kinds and accepted.api_version in api_versions):
            return accepted
    raise not_acceptable(f"only the following media types are accepted: {JSON}, {YAML}")


def not_acceptable(message: str) -> ApiError:
    return ApiError(message, code=406, reason="NotAcceptable")


def needs_reencoding(request: HttpRequest, accepted: NegotiatedType) -> bool:
    """Whether the JSON must be encoded again, as YAML or with indents."""
    if accepted.media_type == YAML:
        return True
    return is_true(request, "pretty") if "pretty" in request.query else request.headers.defaults_to_pretty


def respond(request: HttpRequest, accepted: NegotiatedType, json: bytes, code: int = 200) -> HttpResponse:
    if not needs_reencoding(request, accepted):
        return HttpResponse(code, json + b"\n")
    if accepted.media_type == YAML:
        from kubeling._schema.serializer.yaml import write_document

        return HttpResponse(code, write_document(msgspec.json.decode(json)).encode(), YAML)
    return HttpResponse(code, msgspec.json.format(json) + b"\n")
