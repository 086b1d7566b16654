"""The Accept header: which encoding a client wants, and whether it wants tables or metadata in place of objects."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

import msgspec

from kubeling._apimachinery.errors import ApiError
from kubeling._apiserver.endpoints.request_body import YAML
from kubeling._apiserver.endpoints.request_info import is_true
from kubeling._apiserver.http.messages import JSON, HttpRequest, HttpResponse


class NegotiatedType(msgspec.Struct, frozen=True):
    media_type: str
    # The kind to answer with in place of the resource's own, and its apiVersion.
    kind: str
    api_version: str


@lru_cache(maxsize=64)
def _offers(accept: str) -> tuple[NegotiatedType, ...]:
    """Those that we can encode, best first."""
    weighted: list[tuple[float, int, int, NegotiatedType]] = []
    for clause in accept.split(","):
        media_type, *rest = (part.strip() for part in clause.split(";"))
        parameters = {key.strip(): value.strip() for key, _, value in (each.partition("=") for each in rest)}
        if media_type in (JSON, YAML, "application/*", "*/*", ""):
            try:
                weight = float(parameters.get("q", 1))
            except ValueError:
                weight = 0
            api_version = f"{parameters.get('g', '')}/{parameters.get('v', '')}"
            offer = NegotiatedType(YAML if media_type == YAML else JSON, parameters.get("as", ""), api_version)
            weighted.append((-weight, media_type.count("*"), len(weighted), offer))
    return tuple(each[-1] for each in sorted(weighted))


def negotiate(request: HttpRequest, kinds: Collection[str], api_versions: Collection[str]) -> NegotiatedType:
    for offer in _offers(request.headers.accept):
        if not offer.kind or (offer.kind in kinds and offer.api_version in api_versions):
            return offer
    raise not_acceptable(f"only the following media types are accepted: {JSON}, {YAML}")


def not_acceptable(message: str) -> ApiError:
    return ApiError(message, code=406, reason="NotAcceptable")


def is_for_people(request: HttpRequest, offer: NegotiatedType) -> bool:
    """Whether the answer is to be laid out anew, as YAML or with indents."""
    if offer.media_type == YAML:
        return True
    return is_true(request, "pretty") if "pretty" in request.query else request.headers.is_from_person


def respond(request: HttpRequest, offer: NegotiatedType, json: bytes, code: int = 200) -> HttpResponse:
    if not is_for_people(request, offer):
        return HttpResponse(code, json + b"\n")
    if offer.media_type == YAML:
        from kubeling._schema.serializer.yaml import write_document

        return HttpResponse(code, write_document(msgspec.json.decode(json)).encode(), YAML)
    return HttpResponse(code, msgspec.json.format(json) + b"\n")
